"""The memory and processor time that a container has used, over all its restarts."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path

from ..._model.evidence import Usage
from .. import inside
from ..cgroups import Cgroup

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class Gauge:
    """A cgroup goes with its container, so the last figures are kept."""

    def __init__(
        self, container_id: str, first_pid: Callable[[], int | None], *, has_own_pids: bool
    ) -> None:
        self._id, self._first_pid = container_id, first_pid
        self._pid = first_pid()
        self._cgroup = Cgroup(container_id, self._pid) if self._pid else None
        self._processes = _ProcessClock() if has_own_pids else None
        self._earlier_lives = self._this_life = Usage()
        self._reading = asyncio.Lock()

    async def read(self) -> Usage:
        async with self._reading:
            pid = self._first_pid()
            if pid and pid != self._pid:
                self._earlier_lives, self._this_life = self._total(), Usage()
                self._pid, self._cgroup = pid, Cgroup(self._id, pid)
                self._processes = self._processes and _ProcessClock()
            now = self._cgroup.usage() if self._cgroup else Usage()
            if pid and now.cpu_seconds is None and self._processes:
                seconds = await asyncio.to_thread(self._processes.read, pid)
                now = now._replace(cpu_seconds=seconds)
            self._this_life = _combined(self._this_life, now, max)
            return self._total()

    def _total(self) -> Usage:
        lives = (self._earlier_lives, self._this_life)
        peak = _combined(*lives, max).peak_memory_bytes
        return _combined(*lives, sum)._replace(peak_memory_bytes=peak)


def _combined(first: Usage, second: Usage, how: Callable[[list[int]], int]) -> Usage:
    pairs = (
        [each for each in pair if each is not None] for pair in zip(first, second, strict=True)
    )
    return Usage._make(how(known) if known else None for known in pairs)  # type: ignore[arg-type]


class _ProcessClock:
    """For a container with no cgroup. The time of a process that has ended is its parent's."""

    def __init__(self) -> None:
        # Of those whose parent is outside, such as a guest, by pid and moment of birth.
        self._topmost: dict[tuple[int, str], int] = {}
        self._of_ended = 0

    def read(self, first_pid: int) -> float | None:
        total, topmost = 0, {}
        for pid, (_, fields) in inside.processes(Path(f"/proc/{first_pid}/root/proc")).items():
            ticks = sum(map(int, fields[11:15]))  # its own, and its ended children's
            total += ticks
            if fields[1] == "0":
                topmost[pid, fields[19]] = ticks
        if not topmost:
            return None
        self._of_ended += sum(self._topmost[key] for key in self._topmost.keys() - topmost.keys())
        self._topmost = topmost
        return (self._of_ended + total) / _TICKS_PER_SECOND
