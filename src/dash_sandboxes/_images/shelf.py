"""A place where an engine keeps images, and what we note of those that we put there."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Literal, Protocol

# "imported" cannot be had again, so no budget counts or removes it. "reserved" is room for a fetch.
Origin = Literal["pulled", "built", "converted", "saved", "loaded", "imported", "reserved"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stored:
    key: str  # what its shelf finds it by; safe as a file's name
    origin: Origin
    names: tuple[str, ...] = ()
    # The bytes of each layer. Images that have one in common name it alike.
    parts: Mapping[str, int]
    # The keys of the images that its build left along the way, the latest first.
    steps: tuple[str, ...] = ()
    # Its shelf can tell by this whether the user has since put the same image there.
    stamp: int = 0
    # The image is the user's, and all that is ours is a name that an import gave it.
    is_users: bool = False
    # A run began to remove it, and may have been killed half way.
    is_going: bool = False

    @property
    def size(self) -> int:
        return sum(self.parts.values())


def size_of(images: Collection[Stored]) -> int:
    """With each layer counted once."""
    return sum({part: size for each in images for part, size in each.parts.items()}.values())


class Shelf(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def notes_folder(self) -> Path:
        """The same for all runs that share the shelf."""

    @property
    def disk(self) -> Path | None:
        """A path on the disk that it fills, if that is this machine's."""

    def present(self, noted: Sequence[Stored]) -> list[Stored]:
        """What it has of ours, as far as files tell. It may add what has no note. It blocks."""

    async def is_ours(self, image: Stored) -> bool:
        """False if it has gone, or if the user has given it a name of their own."""

    async def in_use(self) -> set[str]:
        """The keys that sandboxes stand on, even those whose run has ended."""

    async def remove(self, image: Stored) -> None:
        """Repeatable."""
