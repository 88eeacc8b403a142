"""When one sample's sandbox may exist beside another's with no effect on either."""

from __future__ import annotations

from .._core.sandbox import RunningProject
from .._core.startup import only_waits
from .._model.project import Project


def is_self_contained(project: Project) -> bool:
    """It holds nothing of the host's that another sample's copy might need or see."""
    return not (
        any(volume.external or volume.driver_opts for volume in project.volumes.values())
        or any(network.external or network.subnets for network in project.networks.values())
        or any(
            service.ports
            or service.gpus
            or service.devices
            or service.privileged
            or service.volumes_from
            or "host" in (service.network_mode, service.pid, service.ipc)
            or (service.network_mode or "").startswith("container:")
            or any(mount.type == "bind" and not mount.read_only for mount in service.mounts)
            for service in project.services.values()
        )
    )


def is_inert(running: RunningProject) -> bool:
    """It runs nothing of the task's, so a copy that was started early is like a fresh one."""
    project = running.resolved.project
    return (
        is_self_contained(project)
        and len(running.services) == len(project.services)
        and all(only_waits(each.service, each.container) for each in running.services.values())
    )
