"""Takes the 40 ms stalls out of srun's connection to the node.

Slurm forwards about 1 kB at a time, and all but recent versions leave Nagle's algorithm on. So the
second part of any exchange waits for the first to be acknowledged, which the receiving kernel
delays for 40 ms. srun has no option for this. It is our child, though, so we can borrow its socket
and set two there: send at once, and acknowledge at once.
"""

import contextlib
import os
import socket
from pathlib import Path

from ..worker.libc import call_libc

_PIDFD_GETFD = 438  # on every architecture; Linux 5.6
_ESTABLISHED = 1


class NoDelayConnection:
    """Does nothing where the kernel is too old or forbids it: calls are then only slower."""

    def __init__(self) -> None:
        self.sockets: list[socket.socket] = []

    def borrow_from(self, srun: int) -> None:
        with contextlib.suppress(AttributeError, OSError), contextlib.ExitStack() as opened:
            process = os.pidfd_open(srun)
            opened.callback(os.close, process)
            for entry in Path(f"/proc/{srun}/fd").iterdir():
                with contextlib.suppress(OSError):
                    if str(entry.readlink()).startswith("socket:"):
                        self._tune(call_libc("syscall", _PIDFD_GETFD, process, int(entry.name), 0))

    def _tune(self, descriptor: int) -> None:
        with contextlib.ExitStack() as unwanted:
            # Unless told that it is so already, Python would make srun's socket non-blocking
            # when the program has set a default timeout.
            kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
            borrowed = unwanted.enter_context(socket.socket(type=kind, fileno=descriptor))
            if borrowed.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _ESTABLISHED:
                borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.sockets.append(borrowed)
                unwanted.pop_all()

    def acknowledge(self) -> None:
        """The kernel forgets this option, so it is set again whenever bytes arrive."""
        for borrowed in self.sockets:
            with contextlib.suppress(OSError):
                borrowed.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def close(self) -> None:
        while self.sockets:
            self.sockets.pop().close()
