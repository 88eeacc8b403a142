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
    no_pids = f"no pids left (limit {limits.pids})"
    # Counters also catch a limit that is reached and left again many times a second.
    counters = "" if host.remote else _counters(container_id, pid)
    if has_pids_limit and re.search(r"^pids.events max [1-9]", counters, re.MULTILINE):
        return no_pids
    if limits.memory and re.search(r"^memory\S+ oom_kill [1-9]", counters, re.MULTILINE):
        return out_of_memory(limits)
    now = await of_cgroup(container_id, limits)
    if has_pids_limit and now.pids + _SPARE_PIDS > (limits.pids or 0):
        return no_pids
    if limits.memory and now.memory_bytes + _SPARE_MEMORY > limits.memory:
        return out_of_memory(limits)
    return None


def _counters(container_id: str, pid: int) -> str:
    """Lines of "FILE NAME COUNT" from the container's cgroups, of either version."""
    found = []
    for line in read_if_there(f"/proc/{pid}/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        # The limits are on the cgroup named for the container; crun puts processes below it.
        if own := re.match(rf"/(.*{container_id}[^/]*)", path):
            for file in ("pids.events", "memory.events", "memory.oom_control"):
                counts = read_if_there(CGROUPS / controller / own[1] / file)
                found += [f"{file} {each}" for each in counts.splitlines()]
    return "\n".join(found)
