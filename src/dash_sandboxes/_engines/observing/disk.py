"""How much room a container's writable layer takes."""

import asyncio
import contextlib
import glob
import math
import os
import stat
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from ..._errors import EngineError
from ..._runtime.logs import warn_once
from ..._runtime.processes import run_process
from ..._runtime.redact import printable
from .files import Files

_POLL_SECONDS, _RETRY_SECONDS = 0.1, 1.0
# The disk's free room says when to measure, but others may free some as fast as this one takes it.
_ANYWAY_SECONDS = 5.0
# A layer of many files is slow to measure, and that may take only a fifth of the time.
_QUICK_SECONDS, _REST = 0.05, 4
# `du` counts a file with several names once, and follows no link however the tree changes.
_DU = ("env", "LC_ALL=C", "du", "--summarize", "--block-size=1")
_DENIED = ": Permission denied\n"  # no name that it prints holds a line break


class DiskUse:
    def __init__(self, files: Files, first_pid: Callable[[], int | None]) -> None:
        self._files, self._first_pid = files, first_pid
        self._needs_root = False
        self._of_image: int | None = None
        self._checking = asyncio.Lock()
        # The last size, and all by which the disk has filled since.
        self._at_most: float = math.inf
        self._free = 0
        self._rested_at = self._due_at = 0.0

    async def measure(self) -> int | None:
        files = self._files
        left_out = (
            glob.escape(f"{files.own}{each.rstrip('/')}") for each in files.volumes_in_layer
        )
        size = await self._size_of([*(f"--exclude={each}" for each in left_out), str(files.own)])
        if size is not None and not files.below:
            self._of_image = self._of_image or await self._size_of([str(files.image[0])])
            size = None if self._of_image is None else max(size - self._of_image, 0)
        if size is not None and (pid := self._first_pid()):
            size += await asyncio.to_thread(_nameless_bytes, pid, files.started_ns)
        return size

    async def past(self, limit: int) -> int | None:
        """Its size, if that is over `limit`. It is measured only if it may be."""
        async with self._checking:
            free = await asyncio.to_thread(_free_bytes, self._files.own)
            self._at_most += max(self._free - free, 0)
            self._free, began = free, time.monotonic()
            if began < self._rested_at or (self._at_most <= limit and began < self._due_at):
                return None
            size, now = await self.measure(), time.monotonic()
            if size is not None and size > limit:
                return size
            rest = _REST * (now - began) if now - began > _QUICK_SECONDS else 0
            rest = max(rest, _RETRY_SECONDS) if size is None else rest
            self._at_most = self._at_most if size is None else size
            self._rested_at, self._due_at = now + rest, now + _ANYWAY_SECONDS + _REST * rest
            return None

    async def until_past(self, limit: int) -> int:
        while (size := await self.past(limit)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return size

    async def _size_of(self, arguments: Sequence[str]) -> int | None:
        """A file that goes meanwhile makes `du` fail, and its sum is right all the same."""
        try:
            run = self._files.as_root if self._needs_root else run_process
            done = await run(*_DU, *arguments)
            if _DENIED in done.stderr and not self._needs_root:
                self._needs_root = True
                done = await self._files.as_root(*_DU, *arguments)
            size = done.stdout.partition("\t")[0]
            if size.isdecimal() and _DENIED not in done.stderr:
                return int(size)
            why = printable(done.error_text.rpartition(": ")[2])
        except EngineError as error:
            why = error.problem
        warn_once(f"A sandbox's use of the disk could not be measured: {why}")
        return None


def _free_bytes(folder: Path) -> int:
    with contextlib.suppress(OSError):
        disk = os.statvfs(folder)
        return disk.f_bfree * disk.f_frsize
    return 0


def _nameless_bytes(first_pid: int, since_ns: int) -> int:
    """Of temporary files, in the processes whose descriptors we may see."""
    root, sizes = Path(f"/proc/{first_pid}/root"), {}
    with contextlib.suppress(OSError):
        store = os.statvfs(root)
        for descriptor in glob.iglob(f"{root}/proc/[0-9]*/fd/*"):  # noqa: PTH207 - it skips errors
            with contextlib.suppress(OSError):
                if os.readlink(descriptor).endswith(" (deleted)"):  # noqa: PTH115
                    file, disk = os.stat(descriptor), os.statvfs(descriptor)  # noqa: PTH116
                    is_new = stat.S_ISREG(file.st_mode) and file.st_ctime_ns >= since_ns
                    if is_new and not file.st_nlink and disk.f_blocks == store.f_blocks:
                        sizes[file.st_dev, file.st_ino] = 512 * file.st_blocks
    return sum(sizes.values())
