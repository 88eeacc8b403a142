"""Spells out which volumes each service has, by Docker's rules."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from .images import Image
from .project import Mount, Project, Service, Volume


class Named(NamedTuple):
    project: Project
    # For each volume that had no name: the service that it was made for, and its target there.
    origins: dict[str, tuple[str, str]]


def name_volumes(project: Project, images: Mapping[str, Image]) -> Named:
    """Each of an image's VOLUMEs and another service's mounts becomes a mount with a source."""
    origins: dict[str, tuple[str, str]] = {}

    def mounts_of(service: Service) -> dict[str, Mount]:
        found: dict[str, Mount] = {}
        for lender, _, mode in (each.partition(":") for each in service.volumes_from):
            lent = mounts_of(project.services[lender]) if lender != "container" else {}
            for target, mount in lent.items():
                if mount.type != "tmpfs":
                    found[target] = replace(mount, read_only=mount.read_only or mode == "ro")
        for target in map(_plain, images[service.name].volumes):
            found.setdefault(target, Mount(type="volume", target=target))
        found |= {_plain(mount.target): mount for mount in service.mounts}
        for number, (target, mount) in enumerate(found.items()):
            if mount.type == "volume" and mount.source is None:
                key = f".{service.name}.{number}"
                origins[key], found[target] = (service.name, target), replace(mount, source=key)
        return found

    services = {
        name: replace(
            service,
            mounts=tuple(mounts_of(service).values()),
            volumes_from=tuple(s for s in service.volumes_from if s.startswith("container:")),
        )
        for name, service in project.services.items()
    }
    volumes = {**project.volumes, **dict.fromkeys(origins, Volume())}
    return Named(replace(project, services=services, volumes=volumes), origins)


def own_volumes(project: Project, service: str) -> dict[str, str]:
    """By target, the keys of those that go with the sample. Its volumes have been named."""
    return {
        _plain(mount.target): mount.source
        for mount in project.services[service].mounts
        if mount.type == "volume" and mount.source and project.volumes[mount.source].is_own_folder
    }


def as_filled(project: Project, keys: Collection[str]) -> Project:
    """For a fork: a copy that is empty was emptied, and must not get the image's files again."""

    def filled(mount: Mount) -> Mount:
        is_to_fill = (
            mount.type == "volume" and mount.source in keys and "nocopy" not in mount.options
        )
        return replace(mount, options=(*mount.options, "nocopy")) if is_to_fill else mount

    services = {
        name: replace(service, mounts=tuple(map(filled, service.mounts)))
        for name, service in project.services.items()
    }
    return replace(project, services=services)


def writes_outside(project: Project, service: Service) -> bool:
    """Only then can anyone tell whether it had time to stop."""
    return not service.idle and any(
        not mount.read_only
        and mount.source is not None
        and (mount.type == "bind" or project.volumes[mount.source].is_shared)
        for mount in service.mounts
    )


def _plain(target: str) -> str:
    return posixpath.normpath(f"/{target.lstrip('/')}")
