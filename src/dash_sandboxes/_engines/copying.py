"""How a layer or a volume is copied, by a root that can read and own all its files.

As a script it takes a source and a target, and so it imports nothing of ours.
"""

import ctypes
import os
import sys
from pathlib import Path

# It keeps owners, modes, hard links and whiteouts. Without the second option it would say nothing
# of an attribute that it lost, such as the one that marks a replaced folder.
_COPY = ("cp", "--archive", "--preserve=xattr", "--reflink=auto", "--no-target-directory", "--")
SCRIPT = (sys.executable, "-I", "-S", __file__)
REMEDY = "Check that the disk which holds the sandboxes has room for another copy."

_CLONE_NEWNS, _MS_REMOUNT, _MS_NOSYMFOLLOW = 0x20000, 0x20, 0x100
_MS_BIND, _MS_REC, _MS_SLAVE = 0x1000, 0x4000, 0x80000
# A user namespace may not take these away, and they have the same numbers in `mount`.
_LOCKED = os.ST_RDONLY | os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_LIBC = ctypes.CDLL(None, use_errno=True)


def copy_command(source: Path | str, target: Path | str) -> list[str]:
    return [*_COPY, str(source), str(target)]


def bar_links(folder: Path) -> None:
    """In this mount namespace, no link below it is followed. Before Linux 5.10 it does nothing.

    A process can have itself woken from SIGSTOP, and swap a folder that is being copied for a link
    to the host's files.
    """
    _mount(folder, _MS_BIND)
    _mount(folder, _MS_REMOUNT | _MS_BIND | _MS_NOSYMFOLLOW | os.statvfs(folder).f_flag & _LOCKED)


def _mount(folder: Path, flags: int) -> None:
    _require(_LIBC.mount(bytes(folder), bytes(folder), None, ctypes.c_ulong(flags), None))


def _require(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    try:
        _require(_LIBC.unshare(_CLONE_NEWNS))
        _mount(Path("/"), _MS_REC | _MS_SLAVE)
        bar_links(Path(sys.argv[1]))
        os.execvp(_COPY[0], copy_command(*sys.argv[1:]))
    except OSError as error:
        sys.exit(str(error))
