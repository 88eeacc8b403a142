"""Apptainer's cache, all of which is ours: a folder for each image, and links that name them."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from ..._errors import EngineError, host_errors
from ..._images.shelf import Stored
from ..._runtime.paths import cache_dir
from ..._runtime.tasks import shielded
from . import inventory, removal

_ENTRY = re.compile(r"[0-9a-f]{24}-[0-9a-f]{12}")
# In the folder of one that a bundle brought, so that it is known even if its note is lost.
# It holds the image's id.
IMPORTED = "imported"


class ConvertedImages:
    name = "apptainer"

    def __init__(self) -> None:
        self.disk = cache_dir("apptainer")
        self.notes_folder = self.disk.with_name("apptainer-notes")

    def present(self, noted: Sequence[Stored]) -> list[Stored]:
        known = {each.key: each for each in noted}
        keys = (path.name for path in self.disk.iterdir() if _ENTRY.fullmatch(path.name))
        return [known.get(key) or self.describe(key, size_in(self.disk / key)) for key in keys]

    def describe(self, key: str, size: int, names: Sequence[str] = ()) -> Stored:
        is_imported = (self.disk / key / IMPORTED).exists()
        return Stored(
            key=key,
            origin="imported" if is_imported else "converted",
            names=tuple(names),
            parts={key: size},
        )

    async def is_ours(self, image: Stored) -> bool:
        return True

    async def in_use(self) -> set[str]:
        parts = (part for each in await inventory.sandboxes() for part in each.resources)
        return {Path(part.labels.get("image", "")).name for part in parts}

    async def remove(self, image: Stored) -> None:
        """It leaves by one rename, so that no run ever finds a part of it."""
        doomed, ticket = self.disk / f"partial-{os.urandom(8).hex()}", None
        with contextlib.suppress(EngineError):  # the disk may be too full for it
            ticket = removal.register(doomed)
        with host_errors(f"remove {self.disk / image.key}"):
            with contextlib.suppress(FileNotFoundError):
                (self.disk / image.key).rename(doomed)
            for link in filter(Path.is_symlink, self.disk.iterdir()):
                with contextlib.suppress(FileNotFoundError):
                    if link.readlink().name == image.key:
                        link.unlink()
            await removal.delete(doomed)
        if ticket:
            ticket.release()


def size_in(folder: Path) -> int:
    """What its files take on the disk, as far as we may look."""
    blocks = {}
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with contextlib.suppress(OSError):
                status = Path(parent, name).lstat()
                blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


@contextlib.asynccontextmanager
async def temporary(parent: Path, prefix: str) -> AsyncIterator[Path]:
    folder = parent / f"{prefix}-{os.urandom(8).hex()}"
    ticket = removal.register(folder)
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        await shielded(removal.delete(folder))
        ticket.release()
