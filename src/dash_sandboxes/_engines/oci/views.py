"""Mount namespaces that only we and a runtime ever see.

What is mounted in one goes with the container that has a copy of it, however that ends, so there
is never a mount to clean up. Each is new, and so has all that the host has mounted by then.
"""

import contextlib
import functools
import os
from collections.abc import Iterator
from ctypes import c_ulong
from pathlib import Path

from ..worker.libc import call_libc

_CLONE_NEWNS, _MS_REC, _MS_SLAVE = 0x20000, 0x4000, 0x80000
_OPEN_TREE, _MOVE_MOUNT = 428, 429  # on every architecture
_AT_CWD, _AS_A_COPY, _FROM_DESCRIPTOR = -100, 1, 4


@functools.cache
def _home() -> int:
    return os.open("/proc/self/ns/mnt", os.O_RDONLY)


@contextlib.contextmanager
def _away() -> Iterator[None]:
    """The whole process goes, so nothing inside may wait."""
    home = _home()
    try:
        yield
    finally:
        call_libc("setns", home, _CLONE_NEWNS)


class View:
    def __init__(self) -> None:
        with _away():
            call_libc("unshare", _CLONE_NEWNS)
            call_libc("mount", None, b"/", None, c_ulong(_MS_REC | _MS_SLAVE), None)
            self._namespace = os.open("/proc/self/ns/mnt", os.O_RDONLY)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        with _away():
            call_libc("setns", self._namespace, _CLONE_NEWNS)
            yield

    def borrow(self, pid: int, folder: str, target: Path) -> None:
        """Mount here what that process has mounted on `folder`."""
        with contextlib.ExitStack() as opened:
            theirs = os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY)
            opened.callback(os.close, theirs)
            with _away():
                call_libc("setns", theirs, _CLONE_NEWNS)
                copy = call_libc("syscall", _OPEN_TREE, _AT_CWD, folder.encode(), _AS_A_COPY)
            opened.callback(os.close, copy)
            with self.entered():
                target.mkdir(exist_ok=True)
                call_libc(
                    "syscall", _MOVE_MOUNT, copy, b"", _AT_CWD, bytes(target), _FROM_DESCRIPTOR
                )

    def close(self) -> None:
        os.close(self._namespace)
