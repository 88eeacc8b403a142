"""What a container uses, and whether it has run into a limit, by its cgroups of either version."""

import re
from pathlib import Path

from .._model.engine import Stats
from .._model.project import Limits
from .._runtime.paths import read_if_there

CGROUPS = Path("/sys/fs/cgroup")

# What the runtime needs, in threads and in bytes, to start one more process in a container.
_SPARE_PIDS = 8
_SPARE_MEMORY = 8 * 1024**2


class Cgroup:
    """A container that has none counts nothing."""

    def __init__(self, container_id: str, pid: int) -> None:
        self._folders = []
        for line in read_if_there(f"/proc/{pid}/cgroup").splitlines():
            _, controller, path = line.split(":", 2)
            # The limits are on the cgroup named for the container; crun puts processes below it.
            above, found, rest = path.rpartition(container_id)
            if found:
                own = above + found + rest.partition("/")[0]
                self._folders.append(CGROUPS / controller / own.lstrip("/"))

    def exists(self) -> bool:
        return any(folder.exists() for folder in self._folders)

    def limit_events(self) -> tuple[int, int]:
        """How many processes have been killed for memory, and how many were refused a pid."""
        memory = self._counts("memory.events", "memory.oom_control")
        return memory.get("oom_kill", 0), self._counts("pids.events").get("max", 0)

    def memory_held(self) -> int:
        """Without cached files, which the kernel would drop to make room."""
        counts = self._counts("memory.stat")
        names = ("total_rss", "total_shmem") if "total_rss" in counts else ("anon", "shmem")
        return sum(counts.get(name, 0) for name in names)

    def stats(self, limits: Limits) -> Stats:
        microseconds = self._counts("cpu.stat").get("usage_usec")
        return Stats(
            memory_bytes=self._number("memory.current", "memory.usage_in_bytes"),
            memory_limit_bytes=limits.memory,
            cpu_seconds=microseconds / 1e6 if microseconds else self._number("cpuacct.usage") / 1e9,
            pids=self._number("pids.current"),
        )

    def _read(self, *files: str) -> str:
        return "".join(read_if_there(folder / file) for folder in self._folders for file in files)

    def _number(self, *files: str) -> int:
        return int(next(iter(self._read(*files).split()), 0))

    def _counts(self, *files: str) -> dict[str, int]:
        return _counts_in(self._read(*files))


def _counts_in(text: str) -> dict[str, int]:
    return {name: int(number) for name, number in re.findall(r"(?m)^(\w+) (\d+)$", text)}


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
