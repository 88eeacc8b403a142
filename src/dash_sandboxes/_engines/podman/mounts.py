"""Volumes, binds and tmpfs as flags."""

import functools
from dataclasses import replace
from pathlib import Path

from ..._model.images import Image
from ..._model.plan import ContainerSpec
from ..._model.project import Mount, Project
from ..host_files import file_system, is_on_the_network, nested_binds
from .client import csv_field
from .names import Names


def flags(spec: ContainerSpec[Image], names: Names) -> list[str]:
    found = [_mount_flag(mount, names) for mount in spec.mounts]
    for source in spec.service.volumes_from:
        if source.startswith("container:"):
            found.append(f"--volumes-from={source.removeprefix('container:')}")
        else:
            other, colon, mode = source.partition(":")
            found.append(f"--volumes-from={names.container(other)}{colon}{mode}")
    return found


def nested_flags(spec: ContainerSpec[Image]) -> list[str]:
    return [
        csv_mount("type=bind", f"source={source}", f"target={target}", "ro")
        for source, target in nested_binds(spec.mounts)
    ]


@functools.cache
def takes_labels(path: Path) -> bool:
    """Of SELinux. Podman 4 fails on a mount that it cannot label, and 5 leaves it unreadable."""
    kind, options = file_system(path)
    return "seclabel" in options and not is_on_the_network(kind)


def without_futile_labels(project: Project) -> Project:
    def kept(mount: Mount) -> Mount:
        options = tuple(each for each in mount.options if each not in ("z", "Z"))
        if (
            mount.type != "bind"
            or options == mount.options
            or takes_labels(Path(mount.source or ""))
        ):
            return mount
        return replace(mount, options=options)

    services = {
        name: replace(service, mounts=tuple(map(kept, service.mounts)))
        for name, service in project.services.items()
    }
    return replace(project, services=services)


def _mount_flag(mount: Mount, names: Names) -> str:
    options = [*mount.options, *(["ro"] if mount.read_only else [])]
    if mount.type == "tmpfs":
        # Docker's is empty and noexec, where Podman's starts as a copy of what it covers.
        options += ["notmpcopyup", *([] if {"exec", "noexec"} & set(options) else ["noexec"])]
        return f"--tmpfs={mount.target}:{','.join(options)}"
    source = mount.source
    if mount.type == "volume":
        source = source and names.volume(source)
        options.append("suid")  # Podman's volumes are nosuid, and Docker's are not
    if source and ":" not in source + mount.target:
        return f"--volume={':'.join(filter(None, (source, mount.target, ','.join(options))))}"
    return csv_mount(
        f"type={mount.type}",
        *([f"source={source}"] if source else []),
        f"target={mount.target}",
        *options,
    )


def csv_mount(*fields: str) -> str:
    return f"--mount={','.join(map(csv_field, fields))}"
