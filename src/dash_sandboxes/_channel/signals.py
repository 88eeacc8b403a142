"""The guest takes Linux's signal numbers, which another host numbers differently."""

import enum

# The rest are the same on every Unix.
_ON_LINUX = {"SIGBUS": 7, "SIGUSR1": 10, "SIGUSR2": 12, "SIGCHLD": 17, "SIGCONT": 18, "SIGSTOP": 19}
_ON_LINUX |= {"SIGTSTP": 20, "SIGURG": 23, "SIGIO": 29, "SIGSYS": 31}


def linux_signal(signal: int) -> int:
    """A constant of the `signal` module goes by its name. A plain number is taken as Linux's."""
    return _ON_LINUX.get(signal.name, signal) if isinstance(signal, enum.IntEnum) else signal
