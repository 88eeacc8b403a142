"""What a running container uses, and whether it has run into a limit."""

import re

from ..._model.engine import Stats
from ..._model.project import Limits
from ..._runtime.paths import read_if_there
from .client import Podman
from .host import CGROUPS, Host

# What the runtime needs, in threads and in bytes, to start one more process in a container.
_SPARE_PIDS = 8
_SPARE_MEMORY = 8 * 1024**2


async def of_cgroup(container: str, limits: Limits) -> Stats:
    row = await Podman().stats(container)
    return Stats(
        memory_bytes=row["MemUsage"],
        memory_limit_bytes=limits.memory,
        cpu_seconds=row["CPUNano"] / 1e9,
        pids=row["PIDs"],
    )


def out_of_memory(limits: Limits) -> str:
    return "out of memory" + (f" (limit {limits.memory / 1024**2:g} MiB)" if limits.memory else "")


async def exhausted(host: Host, container_id: str, pid: int, limits: Limits) -> str | None:
    """Evidence that a running container's contents have left no room for another process."""
    has_pids_limit = limits.pids is not None and limits.pids > 0
    if not (limits.memory or has_pids_limit) or "memory" not in host.controllers:
        return None
    now = await of_cgroup(container_id, limits)
    if has_pids_limit and now.pids + _SPARE_PIDS > (limits.pids or 0):
        return f"no pids left (limit {limits.pids})"
    # Podman's figure includes cached files, which the kernel would drop to make room.
    counts = {} if host.remote else _counts(container_id, pid, "memory.stat")
    names = ("anon", "shmem") if host.cgroup_version == 2 else ("total_rss", "total_shmem")
    held = sum(counts.get(name, 0) for name in names)
    if limits.memory and (held or now.memory_bytes) + _SPARE_MEMORY > limits.memory:
        return out_of_memory(limits)
    return None


def limit_events(container_id: str, pid: int) -> tuple[int, int]:
    """How many processes have been killed for memory, and how many were refused a pid."""
    memory = _counts(container_id, pid, "memory.events", "memory.oom_control")
    return memory.get("oom_kill", 0), _counts(container_id, pid, "pids.events").get("max", 0)


def _counts(container_id: str, pid: int, *files: str) -> dict[str, int]:
    """From the container's cgroups, of either version."""
    found: dict[str, int] = {}
    for line in read_if_there(f"/proc/{pid}/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        # The limits are on the cgroup named for the container; crun puts processes below it.
        if own := re.match(rf"/(.*{container_id}[^/]*)", path):
            for file in files:
                text = read_if_there(CGROUPS / controller / own[1] / file)
                found |= {name: int(n) for name, n in re.findall(r"(?m)^(\w+) (\d+)$", text)}
    return found
