"""The images of ours on one shelf: a note for each, which its users hold and keep fresh."""

import asyncio
import contextlib
import dataclasses
import json
from pathlib import Path

from pydantic import TypeAdapter

from .._errors import EngineError
from .._runtime.logs import logger
from .._runtime.paths import write_whole
from .._runtime.tasks import shielded
from .locks import locks_in
from .shelf import Shelf, Stored

FORMAT = 1
_STORED = TypeAdapter(Stored)


class Stock:
    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._folder = shelf.notes_folder
        self.locks = locks_in(self._folder)

    def note(self, image: Stored) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        text = json.dumps({"format": FORMAT, **dataclasses.asdict(image)})
        write_whole(self._path(image.key), text.encode())

    def try_to_note(self, image: Stored) -> None:
        """A full disk must not keep us from making room on it."""
        with contextlib.suppress(OSError):
            self.note(image)

    def forget(self, key: str) -> None:
        self._path(key).unlink(missing_ok=True)

    def read(self, key: str) -> Stored | None:
        """An image whose note is damaged, or of a later format, is left alone as the user's."""
        try:
            data = json.loads(self._path(key).read_bytes())
            return _STORED.validate_python(data) if data["format"] == FORMAT else None
        except (OSError, ValueError, LookupError, TypeError):
            return None

    def last_used(self, key: str) -> float:
        with contextlib.suppress(OSError):
            return self._path(key).stat().st_mtime
        return 0

    async def images(self) -> list[Stored]:
        """With the room that live runs have reserved, the least recently used first."""
        noted, found = await asyncio.to_thread(self._survey)
        keys = {each.key for each in found}
        for each in noted.values():
            if each.key not in keys:
                with self.locks.if_free(each.key) as is_free:
                    if is_free and self.read(each.key) == each:
                        self.forget(each.key)
                    elif each.origin == "reserved":
                        found.append(each)
        for each in found:
            if not self._path(each.key).exists() and each.key not in noted:
                self.try_to_note(each)
        return sorted(found, key=lambda each: self.last_used(each.key))

    def _survey(self) -> tuple[dict[str, Stored], list[Stored]]:
        notes = (self.read(path.stem) for path in self._folder.glob("*.json"))
        noted = {each.key: each for each in notes if each}
        real = [each for each in noted.values() if each.origin != "reserved"]
        return noted, self.shelf.present(real)

    async def hold(self, key: str) -> None:
        """No run removes it from now on. One may just have, so look for it afterwards."""
        while (image := self.read(key)) and image.is_going:
            async with self.locks.alone(f"finish {key}"):
                if self.read(key) == image and await self.remove(image) is None:
                    await asyncio.sleep(0.05)
        await self.locks.share(key)
        if (image := self.read(key)) and image.is_going:
            self.locks.unshare(key)
            await self.hold(key)

    def release(self, key: str) -> None:
        with contextlib.suppress(OSError):
            if (path := self._path(key)).exists():
                path.touch()
        self.locks.unshare(key)

    async def remove(self, image: Stored) -> bool | None:
        """Whether it is off our hands. None if a run holds it."""
        with self.locks.if_free(image.key) as is_free:
            return await shielded(self._remove(image)) if is_free else None

    async def _remove(self, image: Stored) -> bool:
        try:
            if await self.shelf.is_ours(image):
                self.try_to_note(dataclasses.replace(image, is_going=True))
                await self.shelf.remove(image)
        except EngineError as error:
            logger.warning("Could not remove the image %s: %s", image.key[:12], error.problem)
            try:
                self.note(dataclasses.replace(image, is_going=False))
            except OSError:  # or its next user would try to remove it for ever
                self.forget(image.key)
            return False
        self.forget(image.key)
        return True

    def _path(self, key: str) -> Path:
        return self._folder / f"{key}.json"
