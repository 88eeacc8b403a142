"""All the places where this user's images are, for the one budget that covers them."""

import contextlib
from collections.abc import Collection

from .._errors import EngineError
from .._images.claim import Claim, Terms
from .._images.shelf import Shelf
from .._model.engine import BuildMode, Progress
from .._runtime.logs import logger
from . import podman_images
from .apptainer.shelf import ConvertedImages
from .slurm.archives import Archives

_NAMES = {
    "podman": ["podman"],
    "oci": ["podman"],
    "apptainer": ["apptainer"],
    "slurm": ["slurm", "apptainer"],
}


async def all_shelves() -> list[Shelf]:
    shelves: list[Shelf] = [ConvertedImages(), Archives()]
    if podman_images.is_installed():
        with contextlib.suppress(EngineError):  # it is broken on many login nodes
            shelves.append(await podman_images.shelf())
    return shelves


async def shelves_of(providers: Collection[str]) -> list[Shelf]:
    """With no provider, all."""
    names = {name for provider in providers for name in _NAMES[provider]}
    if "podman" in names:
        await podman_images.shelf()  # for its error, if Podman is missing or broken
    return [shelf for shelf in await all_shelves() if shelf.name in names or not providers]


def lone_claim(build: BuildMode = "auto", say: Progress = logger.info) -> Claim:
    """For what is part of no run."""
    return Claim(Terms(all_shelves, build, say))
