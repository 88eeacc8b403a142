"""What a running container uses, as Podman tells it."""

from ..._model.engine import Stats
from ..._model.project import Limits
from .. import cgroups
from .client import Podman
from .host import Host


async def of_cgroup(container: str, limits: Limits) -> Stats:
    row = await Podman().stats(container)
    return Stats(
        memory_bytes=row["MemUsage"],
        memory_limit_bytes=limits.memory,
        cpu_seconds=row["CPUNano"] / 1e9,
        pids=row["PIDs"],
    )


async def exhausted(host: Host, container_id: str, pid: int, limits: Limits) -> str | None:
    if not (limits.memory or (limits.pids or 0) > 0) or "memory" not in host.controllers:
        return None
    held = 0 if host.remote else cgroups.Cgroup(container_id, pid).memory_held()
    return cgroups.exhausted(limits, await of_cgroup(container_id, limits), held)
