"""Gets each image once, here, and leaves it in the shared cache for the nodes.

Nodes often have no route to a registry, and never see this machine's Podman store. Only where this
machine lacks the engine does each node get its images for itself.
"""

import asyncio
import os
import shutil
from pathlib import Path

from ..._errors import ImageError, host_errors
from ..._images.claim import Claim
from ..._model.project import Project, Service
from ..._runtime.once import Once, per_process
from .. import podman_images
from ..apptainer.engine import specs_of
from ..apptainer.images import images_of
from .archives import Archives

_ARCHIVE = "docker-archive:"

_ids = per_process(Once[str])


async def ship(engine: str, project: Project, claim: Claim) -> dict[str, str]:
    """The `image` by which a node finds each service's."""
    if engine == "apptainer":
        found = await images_of(project, claim) if shutil.which("apptainer") else {}
        return {name: image.id for name, image in found.items()}
    ids = await podman_images.image_ids(project, claim) if podman_images.is_installed() else {}
    shipped = {}
    for name, image_id in ids.items():
        title = project.services[name].title
        shipped[name] = f"{_ARCHIVE}{await Archives().get(image_id, title, claim)}"
    return shipped


async def require_runnable(engine: str, project: Project, claim: Claim) -> None:
    """What the images show to be wrong is refused here, before any wait for a job."""
    if engine == "apptainer" and shutil.which("apptainer"):
        await specs_of(project, claim)


async def load_on_node(service: Service, claim: Claim) -> Service:
    """Put a shipped image in this node's Podman store, unless it is there."""
    if not (service.image or "").startswith(_ARCHIVE):
        return service
    archive = Path(str(service.image).removeprefix(_ARCHIVE))
    if not archive.exists():
        raise ImageError(
            f"{os.uname().nodename} cannot see {archive}.",
            remedy="Set XDG_CACHE_HOME to a folder that all nodes share.",
        )
    with host_errors(f"load {archive}"):
        image_id = await _ids().get(
            archive, lambda: asyncio.to_thread(podman_images.id_in, archive)
        )
        await podman_images.load(archive, image_id, claim)
    return service.on_image(image_id)
