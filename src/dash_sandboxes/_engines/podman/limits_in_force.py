"""Reads a started container's limits back, since Podman can accept one and ignore it."""

import contextlib
from collections.abc import Mapping
from pathlib import Path

from ..._errors import EngineError
from ..._model.linux import stat_fields
from ..._model.project import Limits
from ..._runtime.logs import not_enforced
from ..._runtime.once import Once
from ..._runtime.paths import read_if_there
from ..cgroups import CGROUPS
from .client import Podman
from .host import Host
from .limits import LIMITS, passed
from .on_disk import pid_file

# Field of `Limits`: the file that holds it under cgroups version 1, and under version 2.
_FILES = {
    "memory": ("memory.limit_in_bytes", "memory.max"),
    "memory_reservation": ("memory.soft_limit_in_bytes", "memory.low"),
    "memory_swap": ("memory.memsw.limit_in_bytes", "memory.swap.max"),
    "cpus": ("cpu.cfs_quota_us", "cpu.max"),
    "cpu_quota": ("cpu.cfs_quota_us", "cpu.max"),
    "cpu_shares": ("cpu.shares", "cpu.weight"),
    "cpuset": ("cpuset.cpus", "cpuset.cpus"),
    "pids": ("pids.max", "pids.max"),
}
_PF_EXITING = 4
_LARGEST_PAGE = 64 * 1024

_servers: Once[bool] = Once()


async def confirm(host: Host, container_id: str, limits: Limits, pid: int = 0) -> None:
    """`pid` is that of its first process, if it is known."""
    asked = {name: value for name, value in passed(limits, host).items() if name in _FILES}
    asked = {name: value for name, value in asked.items() if value != -1}
    if not asked:
        return
    if host.remote:
        missing = await _missing_on_server(host, container_id, limits.memory or 0, asked)
    else:
        missing = _missing_here(container_id, pid or await _pid_of(host, container_id), asked)
    for name in missing:
        not_enforced(
            f"`{LIMITS[name].key}` is not enforced: it was accepted, but the container's "
            "cgroup does not have it. See Limits on the manual's Troubleshooting page."
        )


async def _pid_of(host: Host, container_id: str) -> int:
    if not (pid := read_if_there(pid_file(host, container_id)).strip()):
        details = await Podman().inspect(container_id)
        pid = str(details["State"]["Pid"]) if details else "0"
    return int(pid)


def _missing_here(container_id: str, pid: int, asked: Mapping[str, object]) -> list[str]:
    missing = not_in_cgroup(read_if_there(f"/proc/{pid}/cgroup"), container_id, asked, CGROUPS)
    # A set-up job may have ended already, and its cgroup with it.
    status = stat_fields(read_if_there(f"/proc/{pid}/stat"))
    return missing if status and not int(status[6]) & _PF_EXITING else []


def not_in_cgroup(
    membership: str, container_id: str, asked: Mapping[str, object], root: Path
) -> list[str]:
    """`membership` is the text of /proc/PID/cgroup for the container's first process."""
    rows = [line.split(":", 2) for line in membership.splitlines()]
    paths = {controller: path for _, listed, path in rows for controller in listed.split(",")}
    missing = []
    for name, value in asked.items():
        hierarchy = LIMITS[name].controller if LIMITS[name].controller in paths else ""
        path = Path(paths.get(hierarchy, "/").lstrip("/"))
        # The limits are on the cgroup named for the container; crun puts processes below it.
        own = [
            root / hierarchy / each for each in (path, *path.parents) if container_id in str(each)
        ]
        file = _FILES[name][0 if hierarchy else 1]
        if own and not own[0].exists():  # inside another container, the tree may start elsewhere
            continue
        if not any(_holds(read_if_there(folder / file), name, value) for folder in own):
            missing.append(name)
    return missing


def _holds(text: str, name: str, value: object) -> bool:
    first = next(iter(text.split()), "max")
    if first in ("max", "-1"):
        return False
    if name in ("memory", "pids") and isinstance(value, int):
        return int(first) <= value + (_LARGEST_PAGE if name == "memory" else 0)
    return True


async def _missing_on_server(
    host: Host, container_id: str, memory: int, asked: Mapping[str, object]
) -> list[str]:
    """A server shows only the limit on memory, and slowly, so one container stands for all."""

    async def has_limit() -> bool:
        shown: int = (await Podman().stats(container_id))["MemLimit"]
        if not shown:
            raise EngineError("The container has ended.")
        return shown <= memory + _LARGEST_PAGE

    # One that has ended says nothing, nor does a limit that the machine itself is under.
    with contextlib.suppress(EngineError):
        if "memory" in asked and memory < host.info["host"]["memTotal"]:
            return [] if await _servers.get(host, has_limit) else ["memory"]
    return []
