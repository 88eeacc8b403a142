"""Apptainer's images, to and from a bundle. Only a build needs Podman, and only for the export."""

import asyncio

from ..._errors import ImageError
from ..._images.bundle import Bundled, Label, Reader, Writer
from ..._images.claim import Claim
from ..._model.project import Project, Service
from .. import building, podman_images
from ..podman import bundling as podman_bundling
from . import conversion
from .conversion import Source, blob_in, imported_link
from .images import full_names, locate
from .shelf import ConvertedImages, temporary

# The cache keeps only the unpacked files, so an export fetches the layers for itself.
EXPORTS_WHAT_IT_FETCHED = False


async def export(project: Project, claim: Claim, bundle: Writer) -> None:
    for service in project.services.values():
        source = await locate(service, claim)
        names = full_names(service.image or "")
        if not (isinstance(source, Source) and (service.build or names)):
            raise _cannot_export(service, is_named=bool(service.build or names))
        labels = await building.labels_of(service, claim) or [Label(names[-1])]
        if source.kind == "podman":
            await claim.hold(await podman_images.shelf(), source.address)
            await podman_bundling.add(source.address, labels, bundle)
            continue
        async with conversion.unpacked(source, claim) as (work, _):
            layout = conversion.layout_in(work)
            manifest = conversion.manifest_in(layout)
            config = blob_in(layout, manifest["config"]).read_bytes()
            layers = (blob_in(layout, each).open("rb") for each in manifest["layers"])
            await asyncio.to_thread(bundle.add, config, layers, labels)


def _cannot_export(service: Service, *, is_named: bool) -> ImageError:
    if is_named:
        return ImageError(
            f"Cannot export {service.title}: it came from a bundle, and only its files are kept.",
            remedy="Use that bundle, or run `dash-sandboxes images prune --imported` first.",
        )
    return ImageError(
        f"Cannot export {service.title}: a bundle holds only images of the Docker or OCI kind.",
        remedy="Copy a file or a folder as it is. Make a file of any other with `apptainer pull`.",
    )


async def take_in(image: Bundled, bundle: Reader, claim: Claim) -> None:
    links = [imported_link(what) for label in image.labels for what in _known_as(label)]
    async with temporary(ConvertedImages().disk, "partial") as folder:
        await asyncio.to_thread(bundle.write_archive, image, (), folder / "image.tar")
        source = Source(name=image.title, kind="path", address=f"docker-archive:{folder}/image.tar")
        await conversion.add_entry(source, links, claim, imported_id=image.id)


def _known_as(label: Label) -> list[str]:
    return building.known_as(*label.build) if label.build else [label.name or ""]
