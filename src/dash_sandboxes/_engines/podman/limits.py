"""Resource limits as flags. One that this host will not enforce is left out, with a warning."""

import os
import resource
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..._model.project import Limits
from ..._runtime.logs import not_enforced
from .host import Host


class _Limit(NamedTuple):
    key: str  # in a Compose file
    flag: str
    controller: str


# By field of `Limits`.
LIMITS = {
    "memory": _Limit("mem_limit", "memory", "memory"),
    "memory_reservation": _Limit("mem_reservation", "memory-reservation", "memory"),
    "memory_swap": _Limit("memswap_limit", "memory-swap", "memory"),
    "memory_swappiness": _Limit("mem_swappiness", "memory-swappiness", "memory"),
    "cpus": _Limit("cpus", "cpus", "cpu"),
    "cpu_shares": _Limit("cpu_shares", "cpu-shares", "cpu"),
    "cpu_period": _Limit("cpu_period", "cpu-period", "cpu"),
    "cpu_quota": _Limit("cpu_quota", "cpu-quota", "cpu"),
    "cpuset": _Limit("cpuset", "cpuset-cpus", "cpuset"),
    "pids": _Limit("pids_limit", "pids-limit", "pids"),
}
_UNLIMITED = -1
_PODMANS_OWN_LIMIT = 1048576
_CAP_SYS_RESOURCE = 24
# Limits that Python has no name for, by their numbers on Linux.
_RLIMITS = {"locks": 10, "rttime": 15}


def passed(limits: Limits, host: Host) -> dict[str, object]:
    """The fields that Podman is given, with their values."""
    found = {}
    for field, (key, _, controller) in LIMITS.items():
        value = getattr(limits, field)
        if value is None or (value == 0 and field != "memory_swappiness"):
            continue
        if controller not in host.controllers:
            if value != _UNLIMITED:
                not_enforced(f"`{key}` is not enforced: {_why_missing(controller, host)}")
        elif field == "memory_swappiness" and host.cgroup_version == 2:
            not_enforced(f"`{key}` is not enforced: cgroups version 2 has no such setting.")
        else:
            found[field] = value
    return found


def cgroup_flags(limits: Limits, host: Host) -> list[str]:
    flags = [f"--{LIMITS[field].flag}={value}" for field, value in passed(limits, host).items()]
    # Docker sets no limit, and Podman one of 2,048.
    if not limits.pids and "pids" in host.controllers:
        flags.append(f"--pids-limit={_UNLIMITED}")
    return flags


def _why_missing(controller: str, host: Host) -> str:
    if not host.rootless:
        return f"this host has no {controller} cgroup controller."
    reason = f"rootless Podman cannot use the {controller} cgroup controller here"
    if host.cgroup_version == 1:
        return f"{reason}. It needs cgroups version 2."
    if host.cgroup_manager != "systemd":
        return f"{reason}. It needs a systemd user session (`loginctl enable-linger`)."
    return f"{reason}. Ask for `Delegate=cpu cpuset memory pids` in user@.service."


def ulimit_flags(asked: Mapping[str, tuple[int, int]], host: Host) -> list[str]:
    return [f"--ulimit={name}={soft}:{hard}" for name, (soft, hard) in ulimits(asked, host).items()]


def ulimits(asked: Mapping[str, tuple[int, int]], host: Host) -> dict[str, tuple[int, int]]:
    """The runtime refuses to start a container whose limits it may not raise that far."""
    chosen = dict(asked)
    if not host.remote and not may_raise_limits(host):
        # Podman's own defaults for these two can be out of reach as well.
        defaults = {name: (_ceiling(name),) * 2 for name in ("nofile", "nproc")}
        chosen = defaults | chosen
        for name, (soft, hard) in asked.items():
            ceiling = _ceiling(name)
            chosen[name] = _lower(soft, ceiling), _lower(hard, ceiling)
            # No sandbox can have more processes than the kernel has pids, so none can tell.
            if chosen[name] != (soft, hard) and (name, ceiling) != ("nproc", _pid_max()):
                not_enforced(
                    f"`ulimits.{name}` is lowered to {ceiling}, the hard limit that Podman has "
                    "here and no right to exceed."
                )
    return chosen


def core_files(host: Host) -> dict[str, tuple[int, int]]:
    """Docker's daemon passes on no limit to their size, where a login has a soft one of 0."""
    if host.remote:
        return {}
    size = _UNLIMITED if may_raise_limits(host) else _ceiling("core")
    return {"core": (size, size)}


def oom_score(asked: int | None, host: Host) -> int | None:
    if asked is not None and not host.remote and not may_raise_limits(host):
        own = int(Path("/proc/self/oom_score_adj").read_text())
        if asked < own:
            not_enforced(f"`oom_score_adj` is not enforced: this account cannot go below {own}.")
            return None
    return asked


def may_raise_limits(host: Host) -> bool:
    if host.rootless or os.geteuid() != 0:
        return False
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    # In a user namespace, root's capabilities do not reach the limits.
    whole_machine = Path("/proc/self/uid_map").read_text().split()[2:] == [str(2**32 - 1)]
    return whole_machine and bool(int(status["CapEff"], 16) >> _CAP_SYS_RESOURCE & 1)


def _ceiling(name: str) -> int:
    """The hard limit of Podman's process, which lowers two of ours as it starts."""
    number = getattr(resource, f"RLIMIT_{name.upper()}", _RLIMITS.get(name))
    hard = resource.RLIM_INFINITY if number is None else resource.getrlimit(number)[1]
    hard = _UNLIMITED if hard == resource.RLIM_INFINITY else hard
    if name in ("nofile", "nproc"):
        hard = _lower(hard, _PODMANS_OWN_LIMIT)
    return _lower(hard, _pid_max()) if name == "nproc" else hard


def _pid_max() -> int:
    return int(Path("/proc/sys/kernel/pid_max").read_text())


def _lower(first: int, second: int) -> int:
    return min(first, second) if _UNLIMITED not in (first, second) else max(first, second)
