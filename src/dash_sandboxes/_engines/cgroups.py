"""What a container uses, and whether it has run into a limit, by its cgroups of either version."""

import re
from pathlib import Path

from .._model.engine import Stats
from .._model.evidence import Usage
from .._model.project import Limits
from .._runtime.paths import read_if_there

CGROUPS = Path("/sys/fs/cgroup")

# What the runtime needs, in threads and in bytes, to start one more process in a container.
_SPARE_PIDS = 8
_SPARE_MEMORY = 8 * 1024**2


class Cgroup:
    """A container that has none counts nothing."""

    def __init__(self, container_id: str, pid: int) -> None:
        # By controller. Version 2 has them all under the empty name.
        self._folders: dict[str, Path] = {}
        for line in read_if_there(f"/proc/{pid}/cgroup").splitlines():
            _, controller, path = line.split(":", 2)
            # The limits are on the cgroup named for the container; crun puts processes below it.
            above, found, rest = path.rpartition(container_id)
            if found:
                own = above + found + rest.partition("/")[0]
                folder = CGROUPS / controller / own.lstrip("/")
                self._folders |= dict.fromkeys(controller.split(","), folder)

    def exists(self) -> bool:
        return any(folder.exists() for folder in self._folders.values())

    def limit_events(self) -> tuple[int, int]:
        """How many processes have been killed for memory, and how many were refused a pid."""
        return self._oom_kills() or 0, self._pids_refused() or 0

    def usage(self) -> Usage:
        """Version 2 has no peak before Linux 5.19."""
        peak = self._number("memory.peak", "memory.max_usage_in_bytes")
        return Usage(peak, self._cpu_seconds(), self._oom_kills(), self._pids_refused())

    def _oom_kills(self) -> int | None:
        return self._counts("memory.events", "memory.oom_control").get("oom_kill")

    def _pids_refused(self) -> int | None:
        return self._counts("pids.events").get("max")

    def _cpu_seconds(self) -> float | None:
        if (nanoseconds := self._number("cpuacct.usage")) is not None:
            return nanoseconds / 1e9
        microseconds = self._counts("cpu.stat").get("usage_usec")
        return None if microseconds is None else microseconds / 1e6

    def memory_held(self) -> int:
        """Without cached files, which the kernel would drop to make room."""
        counts = self._counts("memory.stat")
        names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
        return sum(counts.get(name, 0) for name in names)

    def stats(self, limits: Limits) -> Stats:
        return Stats(
            memory_bytes=self._number("memory.current", "memory.usage_in_bytes") or 0,
            memory_limit_bytes=limits.memory,
            cpu_seconds=self._cpu_seconds() or 0,
            pids=self._number("pids.current") or 0,
        )

    def _read(self, *files: str) -> str:
        """They all belong to one controller."""
        folder = self._folders.get(files[0].partition(".")[0]) or self._folders.get("")
        return "".join(read_if_there(folder / file) for file in files) if folder else ""

    def _number(self, *files: str) -> int | None:
        return next(map(int, self._read(*files).split()), None)

    def _counts(self, *files: str) -> dict[str, int]:
        rows = re.findall(r"(?m)^(\w+) (\d+)$", self._read(*files))
        return {name: int(number) for name, number in rows}


def oom_kills_of_machine() -> int:
    return int(next(iter(re.findall(r"\noom_kill (\d+)", read_if_there("/proc/vmstat"))), 0))


def out_of_memory(limits: Limits) -> str:
    return "out of memory" + (f" (limit {limits.memory / 1024**2:g} MiB)" if limits.memory else "")


def exhausted(limits: Limits, now: Stats, memory_held: int) -> str | None:
    """Evidence that a running container's contents have left no room for another process."""
    if 0 < (limits.pids or 0) < now.pids + _SPARE_PIDS:
        return f"no pids left (limit {limits.pids})"
    if limits.memory and (memory_held or now.memory_bytes) + _SPARE_MEMORY > limits.memory:
        return out_of_memory(limits)
    return None
