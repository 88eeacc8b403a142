"""What Podman's messages mean."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ...._errors import EngineError, StartupError, unknown_user
from ...._runtime.logs import warn_once
from ...._runtime.processes import Result
from ...._runtime.redact import redact

DOCTOR = "Run `dash-sandboxes doctor` to check this host."
NEEDS_A_LOGIN = (
    "This Podman store was first used in a login session, and needs that session's folder under "
    "/run/user, which is gone. Run `loginctl enable-linger` on this machine, or give the job a "
    "store of its own, as the manual's Troubleshooting page shows."
)
TUN_FIX = (
    "Ask an administrator for `modprobe tun` and `chmod 666 /dev/net/tun`. Or give the task an "
    "allow-list, as with DASH_SANDBOXES_ALLOW_HOSTS, which needs no such device."
)
_KILLED = range(128 + 1, 128 + 65)
# What is said when the runtime's new process is killed inside, before it has become our guest.
_KILLED_AS_IT_JOINED = re.compile(
    "setns process: (exit status 1|signal: )|init-p: (broken pipe|connection reset)"
    "|error adding pid .*no such process|container process is already dead"
    "|(write|read) (to |from )?(the )?sync (socket|pipe)|no logs from conmon"
)


class Cause(enum.Enum):
    """Each with the words of Podman 4.3 to 5, or of its runtime. A message can match several."""

    DATABASE_LOCKED = "database is locked"
    NO_PAUSE_FOLDER = "pause.pid: no such file"
    ALREADY_EXISTS = "already exists"
    NO_CONTAINER = "no such container|already been removed"
    WRONG_STATE = "state improper"
    NO_IMAGE = "(image|layer) not known|no such (image|object)"
    IMAGE_IN_USE = "image is in use|image used by"
    DAMAGED_IMAGE = (
        "readlink .*no such file|locating item named|not found in layer tree|size for layer"
    )
    NO_SUBORDINATE_IDS = "subuid|insufficient UIDs"
    PORT_TAKEN = "address already in use"
    SUBNET_TAKEN = "already used on the host"
    NO_WORKING_DIR = "(?s)workdir.*does not exist on container [0-9a-f]{64}"
    NO_EXECUTABLE = "executable file"
    WRONG_ARCHITECTURE = "exec format error"
    UNKNOWN_USER = (
        "unable to find (user|group)|no matching entries in (passwd|group)|must be in range"
        "|cannot set(res| )?[gu]id|(set[gu]id|setgroups|fchown).*invalid argument"
    )
    UNKNOWN_DEVICE = "unresolvable CDI"
    ULIMIT_TOO_HIGH = "setting rlimit"
    NO_SESSION_FOLDER = r"mkdir /run/user/\d+: permission denied"
    PRIVILEGED_PORT = r"cannot expose privileged port|bind port \d+ \(Permission denied"
    NO_KEYS_LEFT = "(keyring|session key).*quota exceeded"
    NO_TUN_DEVICE = "/dev/net/tun"
    STALE_NAMES = "(?s)aardvark-dns failed to start.*cannot assign requested address"
    NO_LABELS = "setxattr.*operation not supported"
    NO_SUCH_CPUS = "requested CPUs are not available"


_ONE_AT_A_TIME = "Samples cannot share it: remove it, or run with --max-sandboxes 1."
_REMEDIES = {
    Cause.PORT_TAKEN: f"A published host port is taken. {_ONE_AT_A_TIME}",
    Cause.SUBNET_TAKEN: f"A fixed subnet is taken. {_ONE_AT_A_TIME}",
    Cause.NO_IMAGE: "Its image was removed from Podman's store meanwhile. Run again.",
    Cause.NO_EXECUTABLE: "Check the service's `command` and `entrypoint`.",
    Cause.UNKNOWN_USER: "Check the service's `user` against the image's /etc/passwd.",
    Cause.UNKNOWN_DEVICE: "`nvidia-ctk cdi list` shows the devices that this host has.",
    Cause.ULIMIT_TOO_HIGH: (
        "Lower the service's `ulimits`, and name `nofile` and `nproc` among them."
    ),
    Cause.NO_SESSION_FOLDER: NEEDS_A_LOGIN,
    Cause.PRIVILEGED_PORT: (
        "Rootless Podman cannot publish a low port on the host. Remove `ports`, which services "
        "do not need to reach each other, or give a host port of 1024 or more. An administrator "
        "can also lower the sysctl net.ipv4.ip_unprivileged_port_start."
    ),
    Cause.NO_KEYS_LEFT: (
        "The account has run out of kernel keys, not of disk. Lower --max-sandboxes, or ask an "
        "administrator to raise the sysctls kernel.keys.maxkeys and kernel.keys.maxbytes."
    ),
    Cause.NO_TUN_DEVICE: TUN_FIX,
    Cause.STALE_NAMES: (
        "The name server still lists the networks of containers that were killed, as at the end "
        "of a job. Remove those with `dash-sandboxes clean` or `podman rm`, and run again."
    ),
    Cause.NO_LABELS: (
        "That file system cannot hold SELinux labels. Remove `z` or `Z` from the mount, or move "
        "the files to a local disk."
    ),
    Cause.NO_SUCH_CPUS: "Change the service's `cpuset` to CPUs that this host has.",
    Cause.WRONG_ARCHITECTURE: "The image is for another architecture; install qemu-user-static.",
}

# Podman warns of this in passing, and may then fail for another reason.
_ALSO_IN_WARNINGS = (Cause.NO_SUBORDINATE_IDS,)


@dataclass(frozen=True)
class Failure:
    """What a command that failed has said, without secrets."""

    causes: frozenset[Cause]
    output: str
    reason: str  # the error, without the warnings before it
    container_id: str  # of the container that the error names, if any

    @classmethod
    def of(cls, result: Result) -> Self:
        output = result.stderr.strip()
        error = ("\n" + output).partition("\nError: ")[2] or output
        causes = frozenset(
            cause
            for cause in Cause
            if re.search(cause.value, error if cause in _ALSO_IN_WARNINGS else output, re.I)
        )
        reason = redact(error) or f"exit code {result.returncode}"
        named = re.search("container ([0-9a-f]{64})", error)
        return cls(causes, redact(output), reason, named[1] if named else "")


def command_error(args: Sequence[str], result: Result) -> EngineError:
    has_noun = args[0] in ("container", "image", "network", "volume")
    command, failure = " ".join(args[: 1 + has_noun]), Failure.of(result)
    remedy = NEEDS_A_LOGIN if Cause.NO_SESSION_FOLDER in failure.causes else DOCTOR
    error = EngineError(f"`podman {command}` failed: {failure.reason}", remedy=remedy)
    error._failure = failure
    return error


def remedy_for(said: str, otherwise: str = DOCTOR) -> str:
    """For a start that failed with these words, of Podman's or of a runtime's."""
    causes = Failure.of(Result(1, "", said)).causes
    return next((remedy for cause, remedy in _REMEDIES.items() if cause in causes), otherwise)


def is_damage(error: EngineError) -> bool:
    return isinstance(error._failure, Failure) and Cause.DAMAGED_IMAGE in error._failure.causes


def retry_in(line: str) -> tuple[str, str] | None:
    """The pause and the fault, if a pull says in this line that it will try again by itself."""
    said = re.search(r'retrying in (\d+)s.*? Error: (.*?)"?$', line)
    return (f"{said[1]} s", said[2]) if said else None


def step_in(line: str) -> tuple[str, str] | None:
    """The number and the instruction, if a build says in this line that it begins one."""
    said = re.match(r"(?:\[\d+/\d+\] )?STEP ([\d/]+): (.*)", line)
    return (said[1], said[2]) if said else None


def image_in(line: str) -> str | None:
    """The start of an image's id, if a build says in this line that a step gave it."""
    said = re.fullmatch(r"--> ([0-9a-f]{11,64})", line)
    return said[1] if said else None


def missing_volume(name: str) -> StartupError:
    return StartupError(
        f"The external volume {name} does not exist.",
        remedy=f"Make it with `podman volume create {name}`.",
    )


def as_it_joined(container: str, fault: str) -> str:
    """The fault of a guest's start, or "" if the runtime did its part."""
    if not _KILLED_AS_IT_JOINED.search(fault):
        return fault
    warn_once(f"A new process died as it joined {container}: {fault}")
    return ""


def failure_or_raise(error: EngineError) -> Failure:
    """An error that holds no answer of Podman's, such as a timeout, is raised again as it is."""
    if not isinstance(error._failure, Failure):
        raise error
    return error._failure


def fault_of_stream(result: Result, user: str | None, *, direct: bool) -> str:
    """What went wrong on the host's side, or "" if nothing did."""
    if result.returncode < 0:  # something on the host did this, not the sandbox
        return f"podman was ended by signal {-result.returncode}"
    if result.ok:
        # A guest ends so only when its stream is closed, and podman does on SIGTERM.
        return "" if direct else "podman ended"
    # A guest that fails was killed, or says why. Any other code is podman's own.
    is_the_guests = result.returncode in _KILLED or "dash-sandboxes guest: " in result.stderr
    if is_the_guests and "Error:" not in result.stderr:
        return ""
    failure = Failure.of(result)
    if Cause.UNKNOWN_USER in failure.causes:
        raise unknown_user(user, failure.reason)
    return failure.reason
