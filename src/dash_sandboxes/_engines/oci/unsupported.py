"""What only Podman itself can honour."""

import re
from collections.abc import Iterator

from ..._model.project import Project, Service
from ..._model.reach import is_native
from ..refusals import network_problems, refuse

_SECURITY_OPTION = re.compile(
    r"no-new-privileges([=:](true|false))?|(seccomp|apparmor)[=:].+|label[=:]disable"
    r"|systempaths=unconfined"
)
# Our mounts are in a namespace that is cut off from the host's.
_MOUNT_OPTION = re.compile(
    r"[zZ]|nocopy|r?private|r?bind|(no)?(exec|suid|dev)|(no|rel|strict)atime|nodiratime"
    r"|a?sync|(size|mode|uid|gid|nr_inodes|nr_blocks)=.*"
)


def require_support(project: Project) -> None:
    """It judges the project alone, and not this host's tools or devices."""
    refuse("The oci provider", project, _problems, "Change them, or use the podman provider.")


def _problems(project: Project, service: Service) -> Iterator[str]:
    yield from network_problems(project, service)
    if service.runtime and not is_native(service.runtime):
        yield f"runtime: {service.runtime}"
    if service.gpus:
        yield "gpus"
    if not service.has_usual_ids:
        yield f"userns_mode: {service.userns_mode}"
    # With no cgroup, nothing would find the processes of a container that has the host's pids.
    if (service.pid or "").startswith(("host", "container:")):
        yield f"pid: {service.pid}"
    if (service.ipc or "").startswith("container:"):
        yield f"ipc: {service.ipc}"
    lists = {
        "devices": [each for each in service.devices if not each.startswith("/")],
        "group_add": [each for each in service.group_add if each == "keep-groups"],
        "security_opt": [
            each for each in service.security_opt if not _SECURITY_OPTION.fullmatch(each)
        ],
        "volumes_from": [each for each in service.volumes_from if each.startswith("container:")],
    }
    yield from (f"{key}: {each}" for key, listed in lists.items() for each in listed)
    for mount in service.mounts:
        for option in mount.options:
            if not _MOUNT_OPTION.fullmatch(option):
                yield f"volumes: {mount.target} (option {option})"
        if mount.type == "volume" and mount.source and project.volumes[mount.source].driver_opts:
            yield f"volumes: {mount.target} (driver_opts)"
