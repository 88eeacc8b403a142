"""Finds the image that a service names: a file, a folder, a Podman image or a registry's."""

import os
import re
import stat
from pathlib import Path

from ..._errors import ImageError, UnsupportedError, host_errors
from ..._model.engine import BuildMode, Progress
from ..._model.project import Project, Service
from ..._runtime.once import Once, per_process
from .. import podman_images
from . import conversion
from .conversion import Source
from .image import UnpackedImage

_URI = re.compile(r"(docker|library|oras|shub)://|docker-daemon:")
_ARCHIVE = re.compile(r"(docker-archive|oci-archive):(.+)", re.DOTALL)

_found = per_process(Once[UnpackedImage])


async def image_of(service: Service, build: BuildMode, progress: Progress) -> UnpackedImage:
    """Each image is looked for once a process, so that all samples of a run get the same one."""
    key = service.image, service.pull_policy, service.build and (repr(vars(service.build)), build)
    # Podman knows whether a build is still current, and someone may have emptied the cache.
    if (known := _found().results.get(key)) and (service.build or not known.rootfs.exists()):
        del _found().results[key]
    with host_errors(f"read the image {service.image}"):
        return await _found().get(key, lambda: _find(service, build, progress))


async def _build(service: Service, build: BuildMode, progress: Progress) -> str:
    if not podman_images.is_installed():
        raise UnsupportedError(
            f"Apptainer cannot honour build for service {service.name!r}: that needs Podman.",
            remedy="Build the image elsewhere, and give its SIF file or registry name as `image`.",
        )
    project = Project(services={service.name: service}, default=service.name)
    return (await podman_images.image_ids(project, build, progress))[service.name]


async def _find(service: Service, build: BuildMode, progress: Progress) -> UnpackedImage:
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


async def _from_path(path: Path, progress: Progress) -> UnpackedImage:
    status = _status(path)
    if stat.S_ISDIR(status.st_mode):
        if entry := UnpackedImage.from_entry(path):
            return entry
        if not any((path / name).exists() for name in (".singularity.d", "usr", "bin", "etc")):
            raise ImageError(
                f"{path} is not an image folder.",
                remedy="Make one with `apptainer build --sandbox FOLDER IMAGE`.",
            )
        # Root inside could not change another account's files, so those are copied.
        if os.geteuid() in (0, status.st_uid):
            return UnpackedImage.from_folder(path)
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
