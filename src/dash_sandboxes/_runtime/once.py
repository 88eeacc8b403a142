"""Work that is done once, however many ask for it at the same moment."""

import asyncio
import collections
import functools
import os
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

from .._errors import NotRunningError
from .tasks import Tasks

T = TypeVar("T")


class Once(Generic[T]):
    """Keeps results if it is to `remember`, and never failures.

    With a `parent`, the work goes on until that closes. Without, it belongs to those who wait for
    it, and is cancelled when the last of them is.
    """

    def __init__(self, parent: Tasks | None = None, *, remember: bool = True) -> None:
        self.results: dict[Hashable, T] = {}
        self._remember = remember
        self._has_parent = parent is not None
        self._tasks = Tasks() if parent is None else parent
        self._running: dict[Hashable, asyncio.Task[T]] = {}
        self._waiting: collections.Counter[asyncio.Task[T]] = collections.Counter()

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if (task := self._running.get(key)) and task.done():  # its callback has yet to run
            self._ended(key, task)
        if key in self.results:
            return self.results[key]
        task = self._running.get(key)
        # After a fork, what was running belongs to a loop that no longer turns.
        if not task or task.get_loop() is not asyncio.get_running_loop():
            task = self._running[key] = self._tasks.start(work())
            task.add_done_callback(functools.partial(self._ended, key))
        self._waiting[task] += 1
        try:
            await asyncio.wait([task])
        finally:
            self._waiting[task] -= 1
            if not self._waiting[task]:
                del self._waiting[task]
                if not self._has_parent and task.cancel():
                    self._forget(key, task)
                    await asyncio.wait([task])
        if task.cancelled():
            raise NotRunningError("The sandbox has been stopped.", remedy="Make a new one.")
        return task.result()

    def _forget(self, key: Hashable, task: asyncio.Task[T]) -> None:
        if self._running.get(key) is task:
            del self._running[key]

    def _ended(self, key: Hashable, task: asyncio.Task[T]) -> None:
        self._forget(key, task)
        if self._remember and not task.cancelled() and not task.exception():
            self.results[key] = task.result()


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """One shared object, which a forked child makes afresh: its parent's tasks never run there."""
    made: dict[int, T] = {}

    def shared() -> T:
        pid = os.getpid()
        return made[pid] if pid in made else made.setdefault(pid, make())

    return shared
