"""Finds the image that a service names: a file, a folder, a Podman image or a registry's."""

from __future__ import annotations

import asyncio
import collections
import os
import re
import stat
from pathlib import Path

from ..._errors import ImageError, UnsupportedError
from ..._model.project import Project, Service
from ..._runtime.processes import host_errors
from .. import BuildMode, Progress, podman_images
from . import conversion
from .conversion import Source
from .image import Image

_URI = re.compile(r"(docker|library|oras|shub)://|docker-daemon:")
_ARCHIVE = re.compile(r"(docker-archive|oci-archive):(.+)", re.DOTALL)


class Images:
    """Each image is looked for once a process, so that all samples of a run get the same one."""

    def __init__(self) -> None:
        self._known: dict[object, Image] = {}
        self._locks: dict[object, asyncio.Lock] = collections.defaultdict(asyncio.Lock)

    def known(self, service: Service) -> Image:
        return self._known[_key(service)]

    async def get(self, service: Service, build: BuildMode, progress: Progress) -> Image:
        key = _key(service)
        async with self._locks[key]:
            image = self._known.get(key)
            if image is None or service.build or not image.rootfs.exists():
                with host_errors(f"read the image {service.image}"):
                    image = self._known[key] = await _find(service, build, progress)
            return image


def _key(service: Service) -> object:
    return service.image, service.pull_policy, service.build and repr(vars(service.build))


async def _build(service: Service, build: BuildMode, progress: Progress) -> str:
    if not podman_images.is_installed():
        raise UnsupportedError(
            f"Apptainer cannot honour build for service {service.name!r}: that needs Podman.",
            remedy="Build the image elsewhere, and give its SIF file or registry name as `image`.",
        )
    project = Project(services={service.name: service}, default=service.name)
    return (await podman_images.image_ids(project, build, progress))[service.name]


async def _find(service: Service, build: BuildMode, progress: Progress) -> Image:
    name = service.image or ""
    if service.build:
        built = await _build(service, build, progress)
        name = name or f"the image of service {service.name}"
        return await conversion.convert(Source(name=name, kind="podman", address=built), progress)
    if name.startswith(("/", ".")) or (name.endswith(".sif") and not _URI.match(name)):
        return await _from_path(Path(name).absolute(), progress)
    if archive := _ARCHIVE.fullmatch(name):
        path = Path(archive[2]).absolute()
        address, version = f"{archive[1]}:{path}", _version(_status(path))
        source = Source(name=name, kind="uri", address=address, version=version)
        return await conversion.convert(source, progress)

    only_local = name.startswith("localhost/") or service.pull_policy == "never"
    again = service.pull_policy == "always" and not only_local
    if not again and not _URI.match(name) and (found := await podman_images.local_id(name)):
        return await conversion.convert(Source(name=name, kind="podman", address=found), progress)
    source = Source(name=name, kind="uri", address=name if _URI.match(name) else f"docker://{name}")
    if only_local and not conversion.cached(source):
        raise ImageError(
            f"The image {name} is local, and Podman on this machine does not have it.",
            remedy="Build or load it with Podman here, or give the path of a SIF file.",
        )
    return await conversion.convert(source, progress, again=again)


async def _from_path(path: Path, progress: Progress) -> Image:
    status = _status(path)
    if stat.S_ISDIR(status.st_mode):
        if entry := Image.from_entry(path):
            return entry
        if not any((path / name).exists() for name in (".singularity.d", "usr", "bin", "etc")):
            raise ImageError(
                f"{path} is not an image folder.",
                remedy="Make one with `apptainer build --sandbox FOLDER IMAGE`.",
            )
        # Root inside could not change another account's files, so those are copied.
        if os.geteuid() in (0, status.st_uid):
            return Image(rootfs=path)
    elif not _is_image_file(path):
        raise ImageError(f"{path} is not a SIF file.", remedy="Make one with `apptainer build`.")
    source = Source(name=str(path), kind="path", address=str(path), version=_version(status))
    return await conversion.convert(source, progress)


def _is_image_file(path: Path) -> bool:
    """`apptainer build` would take any other file for a recipe, and run it on the host."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(64)
    return header[32:41] == b"SIF_MAGIC" or header.startswith(b"hsqs")


def _status(path: Path) -> os.stat_result:
    try:
        return path.stat()
    except OSError as error:
        raise ImageError(
            f"Cannot read the image {path} on {os.uname().nodename}: {error.strerror}.",
            remedy="Check the path. Under Slurm, every node must see it, and the image cache in "
            "XDG_CACHE_HOME, at the same place.",
        ) from error


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
