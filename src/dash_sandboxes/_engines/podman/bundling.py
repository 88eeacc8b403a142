"""Podman's store, to and from a bundle."""

import asyncio

from ..._errors import ImageError
from ..._images.bundle import Bundled, Label, Reader, Writer
from ..._images.claim import Claim
from ..._model import image_names
from ..._model.project import Project, Service
from ..._runtime.scratch import folder_for_images
from .. import building
from .client import Podman
from .host import probe
from .image_store import store_of
from .images import IMPORTED, PodmanImage, first_of, imported_build_name, imported_name
from .mending import mended, under_way

EXPORTS_WHAT_IT_FETCHED = True


async def export(project: Project, claim: Claim, bundle: Writer) -> None:
    for name, image in (await store_of(await probe()).images_of(project, None, claim)).items():
        service = project.services[name]
        labels = await building.labels_of(service, claim) or [label_of(service, image)]
        await add(image.id, labels, bundle)


def label_of(service: Service, image: PodmanImage) -> Label:
    """By the name that found it, so that the same name finds it after an import."""
    names = image_names.spellings(service.image or "")
    return Label(next((name for name in names if name in image.names), names[-1]))


async def add(image_id: str, labels: list[Label], bundle: Writer) -> None:
    async with folder_for_images() as folder:
        await Podman().save(image_id, folder / "image.tar")
        await asyncio.to_thread(bundle.add_archive, folder / "image.tar", labels)


async def take_in(image: Bundled, bundle: Reader, claim: Claim) -> None:
    store = store_of(await probe())
    names = list(dict.fromkeys(name for label in image.labels for name in _names_for(label)))
    await claim.hold(store.shelf, image.id)
    is_there = await mended(store.shelf, lambda: first_of([image.id]), image.id)
    holders = await mended(store.shelf, lambda: Podman().inspect_images(names), image.title)
    for holder in map(PodmanImage.parse, holders):
        taken = [name for name in holder.names if name in names and IMPORTED not in name]
        if taken and holder.id != image.id:
            claim.say(f"{', '.join(taken)} no longer names the image {holder.id[:12]}, which stays")
    before = await store.shelf.before_adding([])
    with under_way(store.shelf, image.id):
        if is_there:
            await Podman().tag(image.id, names)
        else:
            async with folder_for_images() as folder:
                await asyncio.to_thread(bundle.write_archive, image, names, folder / "image.tar")
                await Podman().load(folder / "image.tar")
        if not (loaded := await mended(store.shelf, lambda: first_of([image.id]), image.id)):
            raise ImageError(f"Podman did not keep {image.title}.", remedy="Import it again.")
        await store.shelf.add(loaded, "imported", [*_pins(image), *names], before, claim)
    for name in names:
        store.images.forget(name)


def _names_for(label: Label) -> list[str]:
    if label.build:
        return list(map(imported_build_name, building.known_as(*label.build)))
    name = label.name or ""
    return [*([] if image_names.is_pinned(name) else [name]), imported_name(name)]


def _pins(image: Bundled) -> list[str]:
    return [each.name for each in image.labels if each.name and image_names.is_pinned(each.name)]
