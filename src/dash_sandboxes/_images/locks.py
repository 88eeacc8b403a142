"""Named locks among the runs that share a folder. The kernel frees those of a run that dies.

Each name is one byte of one file, so that a thousand locks cost one descriptor. Such locks belong
to the process, which therefore counts its own holders here.
"""

import asyncio
import collections
import contextlib
import errno
import fcntl
import hashlib
import os
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path

from .._runtime.once import per_process

_RETRY_SECONDS = 0.05

_known = per_process(dict[Path, "Locks"])


def locks_in(folder: Path) -> "Locks":
    """There must be one for each file, since closing any descriptor of it frees all its locks."""
    return _known().setdefault(folder, Locks(folder / "locks"))


class Locks:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = -1
        self._shared: collections.Counter[str] = collections.Counter()
        self._exclusive: set[str] = set()
        # A cache can be read-only, or on Lustre or NFS without locks. Then every lock is granted.
        self.are_enforced = True

    async def share(self, name: str) -> None:
        while name in self._exclusive or not self._lock(name, fcntl.LOCK_SH):
            await asyncio.sleep(_RETRY_SECONDS)
        self._shared[name] += 1

    def unshare(self, name: str) -> None:
        self._shared[name] -= 1
        if not self._shared[name]:
            del self._shared[name]
            self._unlock(name)

    @contextlib.contextmanager
    def if_free(self, name: str) -> Iterator[bool]:
        """True if nobody held it, and then nobody can until the end."""
        if name in self._shared or name in self._exclusive or not self._lock(name, fcntl.LOCK_EX):
            yield False
            return
        self._exclusive.add(name)
        try:
            yield True
        finally:
            self._exclusive.remove(name)
            self._unlock(name)

    def is_held(self, name: str) -> bool:
        with self.if_free(name) as is_free:
            return not is_free

    @contextlib.asynccontextmanager
    async def alone(
        self, name: str, on_wait: Callable[[], None] | None = None
    ) -> AsyncIterator[None]:
        while True:
            with self.if_free(name) as is_free:
                if is_free:
                    yield
                    return
            if on_wait:
                on_wait()
                on_wait = None
            await asyncio.sleep(_RETRY_SECONDS)

    def _unlock(self, name: str) -> None:
        self._set(name, fcntl.LOCK_UN)

    def _lock(self, name: str, kind: int) -> bool:
        if self._descriptor < 0 or not self._path.exists():  # someone may have deleted it
            try:
                self._open()
            except OSError:
                self.are_enforced = False
                return True
        return self._set(name, kind | fcntl.LOCK_NB)

    def _open(self) -> None:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        old, self._descriptor = self._descriptor, os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        self.are_enforced = True
        if old >= 0:
            os.close(old)
        for name in self._shared:
            self._set(name, fcntl.LOCK_SH | fcntl.LOCK_NB)

    def _set(self, name: str, operation: int) -> bool:
        offset = int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
        try:
            fcntl.lockf(self._descriptor, operation, 1, offset)
        except (OSError, ValueError) as error:  # the latter if it could not be opened
            if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EAGAIN):
                return False
            self.are_enforced = False
        return True
