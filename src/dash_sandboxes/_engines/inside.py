"""Looks into a container through /proc/PID/root. It blocks, and trusts nothing that it finds."""

import contextlib
import errno
import os
import stat
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from .._model.evidence import Amount, Inside, Room
from .._runtime.paths import read_if_there
from .host_files import key_of

_ACCOUNT_FILES = ("/etc/passwd", "/etc/group")
_LARGEST_ACCOUNT_FILE = 16 << 20
_MOST_ACCOUNTS = 200_000
_LONGEST_LINE = 64 << 10  # the runtimes' parser gives up at this
_MOST_LINKS = 40


def look(pid: int, engine_folders: Sequence[str] = ()) -> Inside:
    root = Path(f"/proc/{pid}/root")
    unsound, blocking, names = set(), set(), dict.fromkeys(_ACCOUNT_FILES, frozenset[str]())
    for path in _ACCOUNT_FILES:
        try:
            names[path] = frozenset(row[0] for row in account_rows(root, path))
        except FileNotFoundError:
            pass
        except (OSError, ValueError) as error:
            unsound.add(path)
            if isinstance(error, BlockingIOError):
                blocking.add(path)
    for path in ("/", "/dev"):
        if not _mode(root, path) & stat.S_IXOTH:
            unsound.add(path)
    if not stat.S_ISCHR(_mode(root, "/dev/null")):
        unsound.add("/dev/null")
    running = processes(root / "proc")
    states = {pid: fields[0] for pid, (_, fields) in running.items()}
    return Inside(
        unsound=frozenset(unsound),
        blocking=frozenset(blocking),
        engine_files=key_of(*(_listing(root, folder) for folder in engine_folders)),
        users=names["/etc/passwd"],
        groups=names["/etc/group"],
        pids=frozenset(n for n, state in states.items() if state != "Z"),
        stopped_pids=frozenset(n for n, state in states.items() if state in ("T", "t")),
        sleeping_programs=frozenset(name for name, fields in running.values() if fields[0] == "S"),
        room=_room(root),
    )


def resolved(root: Path, path: str) -> Path:
    """The kernel would follow an absolute link to the host's own files."""
    done: list[str] = []
    ahead, links = list(PurePosixPath(path).parts), 0
    while ahead:
        name = ahead.pop(0)
        if name.startswith("/"):
            done = []
        elif name == "..":
            done = done[:-1]
        elif not (entry := root.joinpath(*done, name)).is_symlink():
            done.append(name)
        elif (links := links + 1) > _MOST_LINKS:
            raise OSError(errno.ELOOP, path)
        else:
            ahead[:0] = entry.readlink().parts
    return root.joinpath(*done)


def _mode(root: Path, path: str) -> int:
    try:
        return resolved(root, path).stat().st_mode
    except OSError:
        return 0


def account_rows(root: Path, path: str) -> list[list[str]]:
    """Raises `BlockingIOError` if a runtime would wait on it, or another if it would fail."""
    file = resolved(root, path)
    status = file.lstat()
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError
    if not stat.S_ISREG(status.st_mode) or status.st_size > _LARGEST_ACCOUNT_FILE:
        raise BlockingIOError
    with os.fdopen(os.open(file, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb") as opened:
        lines = (opened.read(_LARGEST_ACCOUNT_FILE) or b"").split(b"\n", _MOST_ACCOUNTS)
    if len(lines) > _MOST_ACCOUNTS:  # as lists, they would take gigabytes of the host's memory
        raise BlockingIOError
    if any(len(line) >= _LONGEST_LINE or b"\0" in line for line in lines):
        raise ValueError
    return [line.rstrip(b"\r").decode(errors="replace").split(":", 7) for line in lines if line]


def _listing(root: Path, folder: str) -> list[tuple[str, int, int, int]]:
    with contextlib.suppress(OSError), os.scandir(resolved(root, folder)) as entries:
        found = [(entry.name, entry.stat(follow_symlinks=False)) for entry in entries]
        return sorted((name, each.st_mode, each.st_size, each.st_mtime_ns) for name, each in found)
    return []


def _room(root: Path) -> Room | None:
    with contextlib.suppress(OSError):
        disk = os.statvfs(root)
        free, size = (blocks * disk.f_frsize >> 10 for blocks in (disk.f_bavail, disk.f_blocks))
        return Room(Amount(free, disk.f_ffree), Amount(size, disk.f_files))
    return None


def processes(proc: Path) -> dict[int, tuple[str, list[str]]]:
    """Each one's name, which may hold anything, and the fields after it in its `stat`, by pid."""
    with contextlib.suppress(OSError):
        pids = sorted(int(entry.name) for entry in proc.iterdir() if entry.name.isdigit())
        lines = {pid: read_if_there(proc / f"{pid}/stat").rpartition(") ") for pid in pids}
        return {
            pid: (head.partition("(")[2], rest.split())
            for pid, (head, found, rest) in lines.items()
            if found
        }
    return {}
