"""Gets each image once, here, and leaves it in the shared cache for the nodes.

Nodes often have no route to a registry, and never see this machine's Podman store. Only where this
machine lacks the engine does each node get its images for itself.
"""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from ..._errors import ImageError
from ..._model.project import Project, Service
from ..._runtime import reaper
from ..._runtime.paths import cache_dir
from ..._runtime.processes import host_errors
from .. import BuildMode, Progress, podman_images
from ..apptainer import commands as apptainer_cli
from ..apptainer.engine import shared_engine
from ..apptainer.unsupported import only_service
from ..shared_cache import key_of, locked

_ARCHIVE = "docker-archive:"


async def for_apptainer(project: Project, build: BuildMode, progress: Progress) -> dict[str, str]:
    """The `image` by which a node finds each service's."""
    service = only_service(project)
    if not apptainer_cli.is_installed():
        return {}
    engine = shared_engine()
    await engine.prepare(project, build=build, progress=progress)
    return {service.name: str(engine.images.known(service).location)}


async def for_podman(project: Project, build: BuildMode, progress: Progress) -> dict[str, str]:
    if not podman_images.is_installed():
        return {}
    ids = await podman_images.image_ids(project, build, progress)
    return {name: f"{_ARCHIVE}{await _archive(image, progress)}" for name, image in ids.items()}


async def _archive(image_id: str, progress: Progress) -> Path:
    archive = cache_dir("archives") / f"{image_id}.tar"
    with host_errors(f"write {archive}", "Set XDG_CACHE_HOME to a folder with room."):
        if archive.exists():
            return archive
        async with locked(archive.with_suffix(".lock"), lambda: None):
            if not archive.exists():
                progress(f"Saving image {image_id[:12]} for the nodes")
                partial = archive.with_name(f"partial-{os.urandom(8).hex()}")
                ticket = reaper.remove_path(partial)
                try:
                    await podman_images.save(image_id, partial)
                    partial.replace(archive)
                finally:
                    partial.unlink(missing_ok=True)
                    ticket.release()
    return archive


def with_image(service: Service, image: str | None) -> Service:
    if image is None:
        return service
    return dataclasses.replace(service, image=image, build=None, pull_policy="never")


async def load_on_node(service: Service, progress: Progress) -> Service:
    """Put a shipped image in this node's Podman store, unless it is there."""
    if not (service.image or "").startswith(_ARCHIVE):
        return service
    archive, node = Path(str(service.image).removeprefix(_ARCHIVE)), os.uname().nodename
    if not archive.exists():
        raise ImageError(
            f"{node} cannot see {archive}.",
            remedy="Set XDG_CACHE_HOME to a folder that all nodes share.",
        )
    with host_errors(f"load {archive}"):
        image_id = podman_images.id_in(archive)
        if not await podman_images.local_id(image_id):
            async with locked(archive.with_name(f"{key_of(image_id, node)}.lock"), lambda: None):
                if not await podman_images.local_id(image_id):
                    progress(f"Loading the image of {service.name} on {node}")
                    await podman_images.load(archive)
    return with_image(service, image_id)
