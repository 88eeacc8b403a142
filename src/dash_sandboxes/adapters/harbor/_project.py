"""What Harbor's trial adds to a task's compose files: mounts, limits and a network policy."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from harbor.models.task.config import NetworkMode, NetworkPolicy
from harbor.models.trial.config import ServiceVolumeConfig

from ..._errors import ConfigError
from ..._loading.allowing import with_allow_list
from ..._model.configs import PodmanConfig
from ..._model.project import Mount, Project, Volume


def with_mounts(project: Project, wanted: Sequence[ServiceVolumeConfig]) -> Project:
    added = [_mount(mount) for mount in wanted]
    targets = {mount.target for mount in added}
    kept = [each for each in project.services[project.default].mounts if each.target not in targets]
    volumes = {each.source: Volume() for each in added if each.type == "volume" and each.source}
    project = dataclasses.replace(project, volumes={**volumes, **project.volumes})
    return project.with_default_service(mounts=(*kept, *added))


def _mount(mount: ServiceVolumeConfig) -> Mount:
    if mount["type"] == "image" or mount.get("volume"):
        raise ConfigError(
            f"The mount for {mount['target']} is of an image or of part of a volume.",
            remedy="Use a bind mount or a whole volume.",
        )
    is_bind, bind = mount["type"] == "bind", mount.get("bind", {})
    return Mount(
        type=mount["type"],
        source=str(Path(mount["source"]).expanduser().absolute()) if is_bind else mount["source"],
        target=mount["target"],
        read_only=mount.get("read_only", False),
        create_host_path=is_bind and bind.get("create_host_path", True),
        options=(bind["selinux"],) if "selinux" in bind else (),
    )


def with_limits(project: Project, *, cpus: float | None, memory_mb: int | None) -> Project:
    """A limit in the task's compose file wins, as under Harbor's Docker environment."""
    limits = project.services[project.default].limits
    limits = dataclasses.replace(
        limits,
        cpus=limits.cpus or (None if limits.cpu_quota else cpus),
        memory=limits.memory or (memory_mb and memory_mb * 1024**2),
    )
    return project.with_default_service(limits=limits)


def with_policy(project: Project, first: NetworkPolicy, later: Sequence[NetworkPolicy]) -> Project:
    """Only a task that has a list, or whose policy changes, is put behind the gateway."""
    modes = {policy.network_mode for policy in (first, *later)}
    if modes == {NetworkMode.PUBLIC}:
        return with_allow_list(project, PodmanConfig())
    if modes == {NetworkMode.NO_NETWORK}:
        return _without_internet(project)
    return with_allow_list(project, PodmanConfig(allow_hosts=allowed_hosts(first)))


def allowed_hosts(policy: NetworkPolicy) -> list[str]:
    """Harbor's wildcard stands for any number of labels."""
    if policy.network_mode == NetworkMode.PUBLIC:
        return ["*"]
    return [f"*{host}" if host.startswith("*.") else host for host in policy.allowed_hosts]


def _without_internet(project: Project) -> Project:
    """Services still reach each other."""
    open_ones = [
        f"service {name!r} has network_mode: {service.network_mode}"
        for name, service in project.services.items()
        if (service.network_mode or "none").partition(":")[0] not in ("none", "service")
    ] + [f"network {name!r} is external" for name, net in project.networks.items() if net.external]
    if open_ones:
        raise ConfigError(
            f"The task asks for no network, but {open_ones[0]}.",
            remedy="Remove that from the compose file, or allow the task a network.",
        )
    main = project.services[project.default]
    if len(project.services) == 1 and not main.ports:  # needs no bridge, which some hosts lack
        project = project.with_default_service(network_mode="none", networks={})
        return dataclasses.replace(project, networks={})
    closed = {
        name: dataclasses.replace(net, internal=True) for name, net in project.networks.items()
    }
    return dataclasses.replace(project, networks=closed)
