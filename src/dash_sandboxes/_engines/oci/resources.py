"""A service's limits, as a runtime takes them. What this host cannot enforce is left out."""

from typing import Any

from ..._model.project import Service
from ..cgroups import CGROUPS
from ..podman import limits
from ..podman.host import Host

_PERIOD = 100_000
_NO_LIMIT = 2**64 - 1


def of_cgroup(service: Service, host: Host) -> dict[str, Any]:
    asked: dict[str, Any] = limits.passed(service.limits, host)
    if "cpus" in asked:
        asked |= {"cpu_period": _PERIOD, "cpu_quota": round(asked["cpus"] * _PERIOD)}
    if "memory" in asked and _counts_swap(host):
        asked.setdefault("memory_swap", 2 * asked["memory"])  # as under Docker
    fields = {
        "memory": {
            "limit": "memory",
            "reservation": "memory_reservation",
            "swap": "memory_swap",
            "swappiness": "memory_swappiness",
        },
        "cpu": {
            "shares": "cpu_shares",
            "period": "cpu_period",
            "quota": "cpu_quota",
            "cpus": "cpuset",
        },
        "pids": {"limit": "pids"},
    }
    if "pids" in host.controllers:
        asked.setdefault("pids", -1)  # or systemd would set one
    groups = {
        group: {key: asked[name] for key, name in names.items() if name in asked}
        for group, names in fields.items()
    }
    return {group: values for group, values in groups.items() if values}


def _counts_swap(host: Host) -> bool:
    """A kernel can be built or booted without, and a runtime then refuses the setting."""
    if host.cgroup_version == 1:
        return (CGROUPS / "memory/memory.memsw.limit_in_bytes").exists()
    return any(CGROUPS.glob("memory.swap.max")) or any(CGROUPS.glob("*/memory.swap.max"))


def of_process(service: Service, host: Host) -> dict[str, Any]:
    chosen = limits.ulimits({**limits.core_files(host), **service.ulimits}, host)
    rlimits = [
        {"type": f"RLIMIT_{name.upper()}", "soft": soft & _NO_LIMIT, "hard": hard & _NO_LIMIT}
        for name, (soft, hard) in chosen.items()
    ]
    score = limits.oom_score(service.oom_score_adj, host)
    return {"rlimits": rlimits, **({} if score is None else {"oomScoreAdj": score})}
