"""A limit on the samples that have a sandbox at once."""

import asyncio
import contextlib
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from .._runtime.once import Once

_RECHECK_SECONDS = 0.1


@dataclass(frozen=True)
class Holder:
    """A sample. It takes one place however many sandboxes it starts, and so cannot deadlock."""

    key: Hashable
    # For one that never gives its place back, as under --no-sandbox-cleanup.
    has_ended: Callable[[], bool] = field(compare=False)


class Limit:
    """Any thread may set `limit` and read the counts. Inspect's status and `ctl` do, by name."""

    def __init__(self, limit: int) -> None:
        self.limit = self._default = limit
        self._holders: frozenset[Holder] = frozenset()
        self._taking = Once[None](remember=False)
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @property
    def in_use(self) -> int:
        return sum(not holder.has_ended() for holder in self._holders)

    @property
    def available(self) -> int:
        return max(0, self.limit - self.in_use)

    def lower_default(self, limit: int) -> None:
        """A number that the user has set meanwhile stays."""
        if self.limit == self._default:
            self.limit = self._default = min(limit, self._default)

    async def take(self, holder: Holder, while_next: Callable[[], None]) -> None:
        """`while_next` is called, again and again, while this holder is first in the queue."""
        if holder not in self._holders:
            await self._taking.get(holder, functools.partial(self._wait, holder, while_next))

    def give_back(self, holder: Holder) -> None:
        self._holders -= {holder}
        self._freed.set()

    async def _wait(self, holder: Holder, while_next: Callable[[], None]) -> None:
        async with self._queue:
            while not self.available:
                while_next()
                self._freed.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await self._freed.wait()
            self._holders |= {holder}
