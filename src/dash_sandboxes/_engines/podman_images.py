"""Taking images out of the store, for Apptainer and for a cluster's nodes, and putting them in."""

import functools
import json
import os
import tarfile
from collections.abc import Sequence
from pathlib import Path

from .._errors import EngineError, ImageError
from .._images.claim import Claim
from .._images.stock import Stock
from .._model.project import Project
from .podman import images, inventory
from .podman.client import Podman
from .podman.host import probe
from .podman.image_store import store_of
from .podman.mending import under_way
from .podman.shelf import PodmanShelf

is_installed = inventory.may_have_sandboxes


async def shelf() -> PodmanShelf:
    return store_of(await probe()).shelf


async def image_ids(project: Project, claim: Claim) -> dict[str, str]:
    """Build or pull each service's image, without asking whether it could run on this host."""
    found = await store_of(await probe()).images_of(project, None, claim)
    return {name: image.id for name, image in found.items()}


async def local_id(reference: str) -> str | None:
    """None too where Podman is missing or broken, as it is on many login nodes."""
    try:
        image = await images.find(reference)
    except EngineError:
        return None
    return image.id if image else None


async def imported_id(full_names: Sequence[str]) -> str | None:
    """Of the image that a bundle brought under one of these names."""
    for name in full_names:
        if found := await local_id(images.imported_name(name)):
            return found
    return None


async def save(image_id: str, archive: Path, claim: Claim) -> None:
    await claim.hold(await shelf(), image_id)
    await Podman().save(image_id, archive)


def id_in(archive: Path) -> str:
    """Saving an image that is in OCI format rewrites its config, and so changes its id."""
    try:
        with tarfile.open(archive) as contents:
            manifest = contents.extractfile("manifest.json")
            return Path(json.load(manifest)[0]["Config"]).stem if manifest else ""
    except (tarfile.TarError, LookupError, ValueError) as error:
        raise ImageError(f"{archive} is damaged: {error}.", remedy="Delete it.") from error


async def load(archive: Path, image_id: str, claim: Claim) -> None:
    """Unless the store has it. `claim` holds it either way."""
    known = store_of(await probe())
    store, look = known.shelf, functools.partial(known.images.find, image_id, None)
    await claim.hold(store, image_id)
    if await look():
        return
    async with claim.fetching(store), Stock(store).locks.alone(f"load {image_id}"):
        if not await look():
            claim.say(f"Loading image {image_id[:12]} on {os.uname().nodename}")
            before = await store.before_adding([])
            with under_way(store, image_id):
                await Podman().load(archive)
                if image := await look():
                    await store.add(image, "loaded", [], before, claim)
