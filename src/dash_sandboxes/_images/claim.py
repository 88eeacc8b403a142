"""What an engine is given to get images with. It holds them until it is closed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass, field
from typing import Protocol, Self

from .._model.engine import BuildMode, Progress
from .._runtime.logs import logger
from .._runtime.once import Once
from .._runtime.tasks import shielded
from . import budget
from .budget import Budget, Shelves
from .shelf import Shelf, Stored
from .stock import Stock


@dataclass(frozen=True)
class Terms:
    """What the claims of one run have in common. Outside evals, each start is a run."""

    shelves: Shelves
    build: BuildMode = "auto"
    say: Progress = logger.info  # a few lines for a person
    log: Progress = logger.debug  # all that the engine prints
    on_release: Callable[[], None] = lambda: None
    # What each build's files were like when the run first looked, so that its samples are alike.
    stamps: Once[Hashable] = field(default_factory=Once)

    @property
    def budget(self) -> Budget | None:
        size = budget.limit()
        return None if size is None else Budget(self.shelves, size)


class Shared(Protocol):
    """Something besides an image that lasts as long as any sandbox uses it."""

    def again(self) -> Self:
        """The same thing, for another user."""

    async def join(self) -> None: ...

    async def leave(self, *, keep: bool) -> None: ...


class Claim:
    def __init__(self, terms: Terms) -> None:
        self.terms = terms
        self._held: list[tuple[Stock, str]] = []
        self._shared: list[Shared] = []
        self._is_closed = False

    def say(self, line: str) -> None:
        self.terms.say(line)

    async def hold(self, shelf: Shelf, key: str) -> None:
        """No run removes it until `close`. One may just have, so look for it afterwards."""
        stock = Stock(shelf)
        await stock.hold(key)
        self._held.append((stock, key))
        if self._is_closed:  # it began a fetch that others still wait for
            self.close()

    async def add(self, shelf: Shelf, image: Stored) -> None:
        """We have put it there, so it is ours to remove."""
        await self.hold(shelf, image.key)
        Stock(shelf).note(image)

    def fetching(self, shelf: Shelf) -> contextlib.AbstractAsyncContextManager[None]:
        """Around whatever adds to a shelf. It may wait, so enter it outside any shared work."""
        return self._trimming()

    @contextlib.asynccontextmanager
    async def _trimming(self) -> AsyncIterator[None]:
        if room := self.terms.budget:
            await room.trim()
        yield
        if room:
            await room.trim()

    async def rest(self, seconds: float) -> None:
        """Between two tries of a fetch."""
        await asyncio.sleep(seconds)

    async def share(self, thing: Shared) -> None:
        self._shared.append(thing)
        await thing.join()

    async def copy(self) -> Self:
        other = type(self)(self.terms)
        try:
            for stock, key in self._held:
                await other.hold(stock.shelf, key)
            for thing in self._shared:
                await other.share(thing.again())
        except BaseException:
            await other.aclose()
            raise
        return other

    async def aclose(self, *, keep: bool = False) -> None:
        """With `keep`, its sandbox runs on without this process."""
        self.close()
        while self._shared:
            await shielded(self._shared.pop().leave(keep=keep))

    def close(self) -> None:
        """Let go of the images."""
        self._is_closed = True
        while self._held:
            stock, key = self._held.pop()
            stock.release(key)
        self.terms.on_release()
