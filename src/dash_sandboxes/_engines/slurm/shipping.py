"""Gets each image once, here, and leaves it in the shared cache for the nodes.

Nodes often have no route to a registry, and never see this machine's Podman store. Only where this
machine lacks the engine does each node get its images for itself.
"""

import asyncio
import os
import shutil
from pathlib import Path

from ..._errors import ImageError, host_errors
from ..._model.engine import BuildMode, Progress
from ..._model.project import Project, Service
from ..._runtime import reaper
from ..._runtime.once import Once, per_process
from ..._runtime.paths import CACHE_REMEDY, cache_dir
from .. import podman_images
from ..apptainer.engine import specs_of
from ..host_files import key_of, locked

_ARCHIVE = "docker-archive:"

_loaded = per_process(Once[str])


async def for_apptainer(project: Project, build: BuildMode, progress: Progress) -> dict[str, str]:
    """The `image` by which a node finds each service's."""
    if not shutil.which("apptainer"):
        return {}
    specs = await specs_of(project, build, progress)
    return {name: spec.image.id for name, spec in specs.items()}


async def for_podman(project: Project, build: BuildMode, progress: Progress) -> dict[str, str]:
    if not podman_images.is_installed():
        return {}
    ids = await podman_images.image_ids(project, build, progress)
    return {name: f"{_ARCHIVE}{await _archive(image, progress)}" for name, image in ids.items()}


async def _archive(image_id: str, progress: Progress) -> Path:
    archive = cache_dir("archives") / f"{image_id}.tar"
    with host_errors(f"write {archive}", CACHE_REMEDY):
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
    return service.on_image(await _loaded().get(archive, lambda: _load(archive, progress)))


async def _load(archive: Path, progress: Progress) -> str:
    node = os.uname().nodename
    with host_errors(f"load {archive}"):
        image_id = await asyncio.to_thread(podman_images.id_in, archive)
        if not await podman_images.local_id(image_id):
            async with locked(archive.with_name(f"{key_of(image_id, node)}.lock"), lambda: None):
                if not await podman_images.local_id(image_id):
                    progress(f"Loading image {image_id[:12]} on {node}")
                    await podman_images.load(archive)
    return image_id
