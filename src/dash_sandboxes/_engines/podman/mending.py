"""Clears away what a killed pull or load has damaged.

Podman 4 lets one pull build on the unfinished layer of another. If that one is killed, the first
ends well, with an image that cannot be read and that no further pull repairs.
"""

import contextlib
from collections.abc import Awaitable, Callable, Iterator
from typing import TypeVar

from ..._errors import EngineError, ImageError
from ..._runtime.paths import read_if_there, write_whole
from ..host_files import key_of
from .client import Podman
from .client.failures import is_damage
from .images import first_of
from .shelf import PodmanShelf

T = TypeVar("T")


@contextlib.contextmanager
def under_way(shelf: PodmanShelf, name: str) -> Iterator[None]:
    """Unless it ends well, a damaged image of that name is ours to remove."""
    mark = shelf.notes_folder / f"{key_of(name)}.coming"
    with contextlib.suppress(OSError):  # Podman will say if the store is full
        mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_whole(mark, name.encode())
    yield
    mark.unlink(missing_ok=True)


async def mended(shelf: PodmanShelf, look: Callable[[], Awaitable[T]], name: str) -> T:
    """What `look` finds, once the damaged images that are ours have gone."""
    try:
        return await look()
    except EngineError as error:
        if not is_damage(error):
            raise
    # All of them, since they may have the damaged layer in common.
    for each in filter(None, map(read_if_there, shelf.notes_folder.glob("*.coming"))):
        await _remove_if_damaged(each)
    try:
        return await look()
    except EngineError as error:
        if not is_damage(error):
            raise
        raise ImageError(
            f"The image {name} is damaged in Podman's store: {error.problem}",
            remedy=f"Remove it with `podman rmi {name}`, and run again.",
        ) from error


async def _remove_if_damaged(name: str) -> None:
    try:
        await first_of([name])
    except EngineError as error:
        if is_damage(error):
            await Podman().remove_images([name])
