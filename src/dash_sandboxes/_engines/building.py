"""What tells one build from another, and what to say when a bundle stands in for a fetch."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Hashable
from typing import TypeVar

from .._errors import ImageError, SandboxError
from .._images.bundle import Label
from .._images.claim import Claim
from .._loading.build_inputs import fingerprint, stamp
from .._model import image_names
from .._model.project import Service
from .._runtime.logs import warn_once
from .._runtime.once import Once, per_process

T = TypeVar("T")

_fingerprints = per_process(Once[tuple[str, str]])
_with_triggers: set[str] = set()


def reads_whole_context(service: Service) -> None:
    """Its base image has ONBUILD triggers, which may read any file."""
    _with_triggers.add(service.image_key)


async def key_of(service: Service, claim: Claim) -> Hashable:
    """It changes when the image must be built again, but not within a run."""
    assert service.build
    key = service.image_key
    look = functools.partial(stamp, service.build, whole_context=key in _with_triggers)
    return key, await claim.terms.stamps.get(key, lambda: asyncio.to_thread(look))


async def _fingerprint_of(service: Service, claim: Claim, *, whole: bool) -> tuple[str, str]:
    """Of its recipe and of its files. A bundle's images are known by these on any machine."""
    assert service.build
    read = functools.partial(fingerprint, service.build, service.platform, whole_context=whole)
    key = await key_of(service, claim), whole
    return await _fingerprints().get(key, lambda: asyncio.to_thread(read))


def known_as(recipe: str, files: str) -> list[str]:
    """For this very build, and for any of the same Dockerfile and settings."""
    return [f"{recipe}-{files}", recipe]


async def from_a_bundle(
    service: Service, claim: Claim, find: Callable[[str], Awaitable[T | None]]
) -> tuple[T | None, bool]:
    """The image that a bundle brought for a build, and whether one brought any of its recipe."""
    this_build, its_recipe = known_as(*await _fingerprint_of(service, claim, whole=False))
    if not await find(its_recipe):
        return None, False
    if image := await find(this_build):
        return image, True
    # Only the machine that built it has seen its base image.
    if image := await find(known_as(*await _fingerprint_of(service, claim, whole=True))[0]):
        reads_whole_context(service)
    return image, True


async def labels_of(service: Service, claim: Claim) -> list[Label]:
    """How a bundle lists what a service builds. None if it builds nothing."""
    if not service.build:
        return []
    names = (image_names.spellings(name)[0] for name in service.built_names)
    build = await _fingerprint_of(service, claim, whole=service.image_key in _with_triggers)
    return [*map(Label, names), Label(build=build)]


def warn_of_bundle(name: str) -> None:
    warn_once(
        f"{name} is the image that a bundle brought, and no other of that name is pulled or used. "
        "`dash-sandboxes images prune --imported` removes what bundles brought."
    )


def with_other_files(failure: SandboxError) -> ImageError:
    """For a build that a bundle was meant to spare."""
    return ImageError(
        failure.problem,
        remedy="A bundle brought this image, but built from other files than its context has now. "
        "Restore them, or put those that come and go, such as logs, in .dockerignore and export "
        "again.",
    )
