"""Podman's store, in which our images stand among the user's."""

import contextlib
import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..._errors import EngineError
from ..._images.claim import Claim
from ..._images.shelf import Origin, Stored
from ..._images.stock import Stock
from ..._runtime.paths import state_dir
from ..host_files import key_of
from ..oci import inventory as oci_inventory
from .client import Podman
from .client.failures import is_damage
from .host import Host
from .images import IMPORTED, PodmanImage, first_of


@dataclass(frozen=True)
class Before:
    """The store as it was before we added to it."""

    ids: set[str]
    # The stamps of those that we have noted, since adding one again changes its stamp.
    stamps: dict[str, int]
    # The names that we give were the user's, who would be left without them if we removed it.
    takes_users_name: bool


class PodmanShelf:
    name = "podman"

    def __init__(self, host: Host) -> None:
        self._folders = host.folder_of("images")
        root = self._folders.parent
        self.disk = None if host.remote else root
        self._server = key_of(host.info["host"].get("hostname"), str(root))
        if self.disk:
            # Rootless Podman takes a name that ends in "-images" for its storage driver's.
            with contextlib.suppress(OSError):
                (self.disk / "dash-sandboxes-images").rename(self.notes_folder)

    @property
    def notes_folder(self) -> Path:
        """In the store, so that all who share it see them, and a reset of it takes them too."""
        if self.disk:
            return self.disk / "dash-sandboxes-notes"
        return state_dir("images") / self._server

    @property
    def index(self) -> Path:
        """It changes when the store does. Of a server we learn only what our own runs did."""
        return self._folders / "images.json" if self.disk else self.notes_folder

    def stamp_of(self, image_id: str) -> int:
        """It changes when the image is pulled or loaded again. It is 0 where we cannot see it."""
        with contextlib.suppress(OSError):
            return (self._folders / image_id).stat().st_mtime_ns if self.disk else 0
        return 0

    def present(self, noted: Sequence[Stored]) -> list[Stored]:
        return [each for each in noted if self._is_as_noted(each)]

    def _is_as_noted(self, image: Stored) -> bool:
        stamp = self.stamp_of(image.key)
        if image.is_users:
            return bool(stamp or not self.disk)
        return stamp == image.stamp or (image.is_going and not stamp)

    async def is_ours(self, image: Stored) -> bool:
        if not self._is_as_noted(image):
            return False
        try:
            found = await first_of([image.key])
        except EngineError as error:
            if is_damage(error):
                return True
            raise
        return (image.is_users or _has_only_our_names(found, image)) if found else image.is_going

    async def in_use(self) -> set[str]:
        return await oci_inventory.images_in_use() | await Podman().images_of_containers()

    async def remove(self, image: Stored) -> None:
        if image.is_users:
            found = await first_of([image.key])
            if marks := [name for name in (found.names if found else ()) if _is_mark(name)]:
                await Podman().untag(image.key, marks)
            return
        # Podman removes no image by its id while it has two names. A name may have moved on.
        found = await first_of([image.key]) if len(image.names) > 1 else None
        await Podman().remove_images([*(_tags(found)[1:] if found else ()), image.key])
        if image.steps:
            await self._remove_steps(image)

    async def _remove_steps(self, image: Stored) -> None:
        others = [each for each in await Stock(self).images() if each.key != image.key]
        spared = {key for each in others for key in (each.key, *each.steps)}
        if keys := [key for key in image.steps if key not in spared]:
            found = map(PodmanImage.parse, await Podman().inspect_images(keys))
            if nameless := [each.id for each in found if not _tags(each)]:
                with contextlib.suppress(EngineError):  # a build that is running may stand on one
                    await Podman().remove_images(nameless)

    async def before_adding(self, named: Sequence[PodmanImage]) -> Before:
        """`named` now have the names that the new image will take."""
        if self.disk:
            ids = set(os.listdir(self._folders)) if self._folders.exists() else set()  # noqa: PTH208
        else:
            ids = await Podman().image_ids()
        noted = ids & {path.stem for path in self.notes_folder.glob("*.json")}
        stamps = {key: self.stamp_of(key) for key in noted}
        return Before(ids, stamps, any(not self._note_of(each.id, stamps) for each in named))

    def _note_of(self, image_id: str, stamps: dict[str, int]) -> Stored | None:
        note = Stock(self).read(image_id)
        is_ours = note and not note.is_users and note.stamp == stamps.get(image_id, note.stamp)
        return note if is_ours else None

    async def add(
        self,
        image: PodmanImage,
        origin: Origin,
        names: Sequence[str],
        before: Before,
        claim: Claim,
        steps: Sequence[str] = (),
    ) -> None:
        """Note it as ours, unless the user had it. `steps` are short ids, as a build prints."""
        await claim.hold(self, image.id)
        earlier = self._note_of(image.id, before.stamps)
        if not earlier and (before.takes_users_name or await self._was_users(image.id, before)):
            if marks := {name for name in (*image.names, *names) if _is_mark(name)}:
                listed = tuple(dict.fromkeys((*names, *marks)))
                note = Stored(key=image.id, origin="imported", names=listed, parts={})
                await claim.add(self, replace(note, is_users=True))
            return
        made = [] if earlier else await self._steps_of_ours(image, steps, before)
        # Each of the others is a part of the last one of its stage.
        parents = {each.parent for each in (image, *made)}
        parts = dict(earlier.parts) if earlier else {}
        for each in () if earlier else (image, *made):
            if each.id not in parents:
                parts |= await _parts_of(each)
        stored = Stored(
            key=image.id,
            origin="imported" if earlier and earlier.origin == "imported" else origin,
            names=tuple(dict.fromkeys((*(earlier.names if earlier else ()), *names))),
            parts=parts,
            steps=earlier.steps if earlier else tuple(each.id for each in reversed(made)),
            stamp=self.stamp_of(image.id),
        )
        await claim.add(self, stored)

    async def _was_users(self, image_id: str, before: Before) -> bool:
        return image_id in before.ids and image_id not in await self._our_steps()

    async def _our_steps(self) -> set[str]:
        return {key for each in await Stock(self).images() for key in each.steps}

    async def _steps_of_ours(
        self, image: PodmanImage, steps: Sequence[str], before: Before
    ) -> list[PodmanImage]:
        if not (others := [each for each in steps if not image.id.startswith(each)]):
            return []
        users = before.ids - await self._our_steps()
        found = map(PodmanImage.parse, await Podman().inspect_images(others))
        return [each for each in found if each.id not in users]


def _tags(image: PodmanImage) -> list[str]:
    return [name for name in image.names if "@" not in name]


def _is_mark(name: str) -> bool:
    return name.startswith(IMPORTED)


def _has_only_our_names(found: PodmanImage, noted: Stored) -> bool:
    return set(_tags(found)) <= set(noted.names)


async def _parts_of(image: PodmanImage) -> dict[str, int]:
    """A layer is shared only on top of the same layers, so its name includes theirs."""
    sizes = await Podman().history_sizes(image.id) if len(image.layers) > 1 else []
    if len(sizes) != len(image.made_layers) or sum(image.made_layers) != len(image.layers):
        sizes = []
    if not sizes:
        return {key_of(*image.layers): image.size}
    sizes = list(itertools.compress(sizes, image.made_layers))
    parts = {key_of(*image.layers[: n + 1]): size for n, size in enumerate(sizes)}
    return parts | {image.id: max(0, image.size - sum(sizes))}  # its settings
