"""The archives by which Podman's images reach the nodes, in the cache that they share."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from ..._errors import host_errors
from ..._images.claim import Claim
from ..._images.shelf import Stored
from ..._images.stock import Stock
from ..._runtime import reaper
from ..._runtime.paths import CACHE_REMEDY, cache_dir
from .. import podman_images


class Archives:
    name = "slurm"

    def __init__(self) -> None:
        self.disk = cache_dir("archives")
        self.notes_folder = self.disk.with_name("archives-notes")

    def present(self, noted: Sequence[Stored]) -> list[Stored]:
        known = {each.key: each for each in noted}
        keys = (path.stem for path in self.disk.glob("*.tar"))
        return [known.get(key) or self._describe(key) for key in keys]

    async def is_ours(self, image: Stored) -> bool:
        return True

    async def in_use(self) -> set[str]:
        """A node needs an archive only until it has loaded it."""
        return set()

    async def remove(self, image: Stored) -> None:
        with host_errors(f"remove {self._path(image.key)}"):
            await asyncio.to_thread(self._path(image.key).unlink, missing_ok=True)

    async def get(self, image_id: str, name: str, claim: Claim) -> Path:
        archive = self._path(image_id)
        with host_errors(f"write {archive}", CACHE_REMEDY):
            await claim.hold(self, image_id)
            if not archive.exists():
                async with claim.fetching(self), Stock(self).locks.alone(f"save {image_id}"):
                    if not archive.exists():
                        claim.say(f"Saving {name} for the nodes")
                        await self._save(image_id, archive, claim)
                        await claim.add(self, self._describe(image_id, name))
        return archive

    async def _save(self, image_id: str, archive: Path, claim: Claim) -> None:
        partial = archive.with_name(f"partial-{os.urandom(8).hex()}")
        ticket = reaper.remove_path(partial)
        try:
            await podman_images.save(image_id, partial, claim)
            partial.replace(archive)
        finally:
            partial.unlink(missing_ok=True)
            ticket.release()

    def _describe(self, key: str, *names: str) -> Stored:
        try:
            size = self._path(key).stat().st_size
        except FileNotFoundError:  # another run has just removed it
            size = 0
        return Stored(key=key, origin="saved", names=names, parts={key: size})

    def _path(self, key: str) -> Path:
        return self.disk / f"{key}.tar"
