"""Work that is done once, however many ask for it at the same moment."""

from __future__ import annotations

import asyncio
import collections
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from .loop import background

T = TypeVar("T")


class Once(Generic[T]):
    """Keeps results and forgets failures. Work is cancelled when the last who waits for it is."""

    def __init__(self) -> None:
        self.results: dict[Hashable, T] = {}
        self._running: dict[Hashable, asyncio.Task[T]] = {}
        self._waiting: collections.Counter[asyncio.Task[T]] = collections.Counter()

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key in self.results:
            return self.results[key]
        task = self._running.get(key)
        # After a fork, what was running belongs to a loop that no longer turns.
        if task is None or task.get_loop() is not asyncio.get_running_loop():
            task = self._running[key] = background(work())
        self._waiting[task] += 1
        try:
            self.results[key] = await asyncio.shield(task)
            return self.results[key]
        finally:
            self._waiting[task] -= 1
            if not self._waiting[task]:
                del self._waiting[task], self._running[key]
                if task.cancel():
                    await asyncio.wait([task])
