"""Taking images out of the store, for Apptainer and for a cluster's nodes, and putting them in."""

import json
import tarfile
from pathlib import Path

from .._errors import EngineError, ImageError
from .._model.engine import BuildMode, Progress
from .._model.project import Project
from .podman import images, inventory
from .podman.client import Podman
from .podman.host import probe
from .podman.image_store import store_of

is_installed = inventory.may_have_sandboxes


async def image_ids(project: Project, build: BuildMode, progress: Progress) -> dict[str, str]:
    """Build or pull each service's image, without asking whether it could run on this host."""
    found = await store_of(await probe()).images_of(project, build, None, progress)
    return {name: image.id for name, image in found.items()}


async def local_id(reference: str) -> str | None:
    """None too where Podman is missing or broken, as it is on many login nodes."""
    try:
        image = await images.find(reference)
    except EngineError:
        return None
    return image.id if image else None


async def save(image_id: str, archive: Path) -> None:
    await Podman().save(image_id, archive)


def id_in(archive: Path) -> str:
    """Saving an image that is in OCI format rewrites its config, and so changes its id."""
    try:
        with tarfile.open(archive) as contents:
            manifest = contents.extractfile("manifest.json")
            return Path(json.load(manifest)[0]["Config"]).stem if manifest else ""
    except (tarfile.TarError, LookupError, ValueError) as error:
        raise ImageError(f"{archive} is damaged: {error}.", remedy="Delete it.") from error


async def load(archive: Path) -> None:
    await Podman().load(archive)
