"""Finds the image that a service names: a file, a folder, a Podman image or a registry's."""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import Hashable
from pathlib import Path

from ..._errors import ImageError, UnsupportedError, all_in_one, host_errors
from ..._images.claim import Claim
from ..._model import image_names
from ..._model.project import Project, Service
from ..._runtime.once import Once, per_process
from ..._runtime.paths import read_if_there
from .. import building, podman_images
from . import conversion
from .conversion import Source, imported_link
from .image import UnpackedImage
from .shelf import IMPORTED, ConvertedImages

_URI = re.compile(r"(docker|library|oras|shub)://|docker-daemon:")
_ARCHIVE = re.compile(r"(docker-archive|oci-archive):(.+)", re.DOTALL)

# Each image is looked for once a process, so that all samples of a run get the same one.
_found = per_process(dict[Hashable, UnpackedImage])
_locating = per_process(lambda: Once[Source | UnpackedImage](remember=False))


async def images_of(project: Project, claim: Claim) -> dict[str, UnpackedImage]:
    images, failures = dict[str, UnpackedImage](), list[BaseException]()
    # One service may run what another builds.
    built: dict[str, UnpackedImage] = {}
    for service in {**{each.name: each for each in project.builds}, **project.services}.values():
        names = [] if service.build else full_names(service.image or "")
        try:
            image = (built.get(names[0]) if names else None) or await image_of(service, claim)
        except ImageError as error:
            failures.append(error)
            continue
        images[service.name] = image
        built |= {full: image for name in service.built_names for full in full_names(name)[:1]}
    if failures:
        raise all_in_one(failures)
    return images


async def image_of(service: Service, claim: Claim) -> UnpackedImage:
    with host_errors(f"read the image {service.image}"):
        while True:
            image = _found().get(service.image_key) or await _get(service, claim)
            await claim.hold(ConvertedImages(), Path(image.id).name)
            # It may have gone to make room, or someone may have emptied the cache.
            if image.rootfs.exists():
                break
            if not _found().pop(service.image_key, None) and Path(image.id).exists():
                raise ImageError(f"{image.id} is damaged.", remedy="Delete it, and run again.")
    if not service.build:  # Podman knows whether a build is still current
        _found()[service.image_key] = image
    return image


async def _get(service: Service, claim: Claim) -> UnpackedImage:
    found = await locate(service, claim)
    if isinstance(found, UnpackedImage):
        return found
    again = service.pull_policy == "always" and _is_pulled(service, found)
    return await conversion.convert(found, claim, again=again)


async def locate(service: Service, claim: Claim) -> Source | UnpackedImage:
    """The image, or what to convert."""
    if service.build:
        return await _built(service, claim)
    return await _locating().get(service.image_key, lambda: _named(service))


async def _built(service: Service, claim: Claim) -> Source | UnpackedImage:
    has_other_files = False
    if claim.terms.build == "never" and service.image:
        service = service.on_image(service.image)
        return await _locating().get(service.image_key, lambda: _named(service))
    if claim.terms.build != "force":
        image, has_other_files = await building.from_a_bundle(
            service, claim, lambda what: asyncio.to_thread(_imported, what)
        )
        if image:
            return image
    project = Project(services={service.name: service}, default=service.name)
    try:
        if not podman_images.is_installed():
            raise UnsupportedError(
                f"Apptainer cannot honour build for service {service.name!r}: that needs Podman.",
                remedy="Build the image elsewhere, and bring it with `dash-sandboxes images "
                "export` and `images import`, or give its SIF file or registry name as `image`.",
            )
        built = (await podman_images.image_ids(project, claim))[service.name]
    except (ImageError, UnsupportedError) as error:
        if not has_other_files:
            raise
        raise building.with_other_files(error) from error
    return Source(name=service.title, kind="podman", address=built)


def _imported(what: str) -> UnpackedImage | None:
    return UnpackedImage.from_entry(imported_link(what).resolve())


def full_names(name: str) -> list[str]:
    """None for a file, or for a registry of Apptainer's own kind."""
    with contextlib.suppress(ImageError):
        if not name.endswith(".sif"):
            names = image_names.spellings(name.removeprefix("docker://"))
            return names[-1:] if name.startswith("docker://") else names
    return []


async def _named(service: Service) -> Source | UnpackedImage:
    name = service.image or ""
    if name.startswith(("/", ".")) or (name.endswith(".sif") and not _URI.match(name)):
        return _from_path(Path(name).absolute())
    if archive := _ARCHIVE.fullmatch(name):
        path = Path(archive[2]).absolute()
        address, version = f"{archive[1]}:{path}", _version(_status(path))
        return Source(name=name, kind="uri", address=address, version=version)
    if image := next(filter(None, map(_imported, full_names(name))), None):
        in_podman = None if _URI.match(name) else await podman_images.local_id(name)
        is_other = in_podman not in (None, read_if_there(Path(image.id, IMPORTED)))
        if is_other or service.pull_policy == "always":
            building.warn_of_bundle(name)
        return image

    # Apptainer refuses a tag beside a digest.
    pulled = full_names(name)[-1] if re.search(r":[^/]*@", name) and full_names(name) else name
    address = pulled if _URI.match(pulled) else f"docker://{pulled}"
    source = Source(name=name, kind="uri", address=address)
    again = service.pull_policy == "always" and _is_pulled(service, source)
    if not again and not _URI.match(name):
        found = await podman_images.local_id(name)
    elif (found := await podman_images.imported_id(full_names(name))) and again:
        building.warn_of_bundle(name)
    if found:
        return Source(name=name, kind="podman", address=found)
    if not _is_pulled(service, source) and not conversion.cached(source):
        raise ImageError(
            f"The image {name} is local, and Podman on this machine does not have it.",
            remedy="Build or load it with Podman here, or give the path of a SIF file.",
        )
    return source


def _is_pulled(service: Service, source: Source) -> bool:
    only_local = source.name.startswith("localhost/") or service.pull_policy == "never"
    return source.kind == "uri" and not source.version and not only_local


def _from_path(path: Path) -> Source | UnpackedImage:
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
    return Source(name=str(path), kind="path", address=str(path), version=_version(status))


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
