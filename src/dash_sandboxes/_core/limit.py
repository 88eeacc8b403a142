"""Our own limit on sandboxes at once. A sample waits here before Inspect starts its clock."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

_RECHECK_SECONDS = 0.1


class Slots:
    def __init__(self, count: int) -> None:
        self._count = count
        self._holders: dict[object, Callable[[], bool]] = {}
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    async def take(
        self, holder: object, has_ended: Callable[[], bool], while_next: Callable[[], None]
    ) -> None:
        """`has_ended` is for a holder that never gives back, as under --no-sandbox-cleanup.

        `while_next` is called, again and again, while this holder is first in the queue.
        """
        async with self._queue:
            while True:
                self._holders = {h: ended for h, ended in self._holders.items() if not ended()}
                if len(self._holders) < self._count:
                    break
                while_next()
                self._freed.clear()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await self._freed.wait()
            self._holders[holder] = has_ended

    def give_back(self, holder: object) -> None:
        self._holders.pop(holder, None)
        self._freed.set()
