"""A service's limits and devices."""

from typing import Any

from ..._model.project import Gpus, Limits
from ..nodes import Node, Report

_UNDER_DEPLOY = {
    "memory": "limits.memory",
    "cpus": "limits.cpus",
    "pids": "limits.pids",
    "memory_reservation": "reservations.memory",
}
_GPU_CAPABILITIES = {"gpu", "nvidia", "compute", "utility", "graphics", "video", "display"}
_GPU_CAPABILITIES |= {"compat32", "amd", "all"}
_LEAST_MEMORY = 6 * 1024 * 1024


def limits(service: Node, given: dict[str, Any], report: Report) -> Limits:
    # To Docker, 0 means that there is no limit.
    fields = {name: value for name, value in given.items() if value}
    for name, path in _UNDER_DEPLOY.items():
        node = service.find(f"deploy.resources.{path}")
        if node is not None and node.value and fields.setdefault(name, node.value) != node.value:
            report.error(node, "the service also sets this limit, to another value.", "Keep one.")
    result = Limits(**fields, disk=service.get("storage_opt.size") or None)
    if result.memory and result.memory < _LEAST_MEMORY:
        report.error(
            service.find("deploy.resources.limits.memory") or service["mem_limit"],
            "a container needs at least 6 MB. A number with no unit counts bytes.",
            "Write it like 512m or 2g.",
        )
    swap = result.memory_swap or -1
    if swap > 0 and not service.incomplete and not (result.memory and result.memory <= swap):
        report.error(
            service["memswap_limit"],
            "this counts memory and swap together, so it needs a `mem_limit` that is no larger.",
            "Raise it, or set `mem_limit`.",
        )
    return result


def ulimits(service: Node, report: Report) -> dict[str, tuple[int, int]]:
    found = {}
    for name, node in service.entries("ulimits").items():
        soft, hard = found[name] = node.get("soft", -1), node.get("hard", -1)
        if hard != -1 and not 0 <= soft <= hard:
            report.error(node, "the soft limit is above the hard one.", "Lower it.")
    return found


def devices(service: Node) -> tuple[str, ...]:
    found = {}
    for node in service.items("devices"):
        source = node.get("source")
        target = node.get("target") or source
        is_cdi_name = "=" in source
        found[target] = (
            source if is_cdi_name else f"{source}:{target}:{node.get('permissions') or 'rwm'}"
        )
    return tuple(found.values())


def _device_requests(service: Node) -> list[Node]:
    return service.items("gpus") + service.items("deploy.resources.reservations.devices")


def gpus(service: Node, report: Report) -> tuple[Gpus, ...]:
    found = []
    for node in _device_requests(service):
        driver, count = node.get("driver") or "nvidia", node.get("count")
        ids = tuple(node.get("device_ids", ()))
        if ids and "count" in node:
            report.error(node["count"], "`device_ids` is given too.", "Keep one of them.")
        if driver == "cdi" and not ids and not node.incomplete:
            report.error(
                node["driver"],
                "this driver takes devices by name, and none is named.",
                "Give `device_ids`, such as [nvidia.com/gpu=all].",
            )
        if driver != "cdi" and not _GPU_CAPABILITIES.issuperset(node.get("capabilities", ())):
            report.error(
                node["capabilities"],
                "only GPUs can be asked for by capability.",
                "Write [gpu], or name a CDI device under the service's `devices`.",
            )
        if driver != "cdi" and count != 0:
            found.append(Gpus(driver=driver, count=count, ids=ids))
    return tuple(dict.fromkeys(found))


def cdi_devices(service: Node) -> tuple[str, ...]:
    return tuple(
        name
        for node in _device_requests(service)
        if node.get("driver") == "cdi"
        for name in node.get("device_ids", ())
    )
