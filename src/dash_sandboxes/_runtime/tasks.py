"""Every task has a parent: a `Tasks`, or the call that waits for it.

asyncio's and anyio's task groups must be entered and left in one task, and a sandbox outlives the
task that starts it.
"""

import asyncio
from collections.abc import Awaitable, Collection, Coroutine
from contextvars import Context
from typing import Any, Self, TypeVar

T = TypeVar("T")


class Tasks:
    """The parent of some tasks. A task's failure is for whoever awaits it, and ends no other."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def start(
        self, work: Coroutine[Any, Any, T], context: Context | None = None
    ) -> asyncio.Task[T]:
        task = asyncio.get_running_loop().create_task(work, context=context)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    async def join(self) -> None:
        """Wait for those that are running now, even if cancelled meanwhile."""
        await _outlast(self._others())

    async def close(self) -> None:
        """Cancel them all, and wait until they have ended. Repeatable."""
        for task in self._others():
            task.cancel()
        await self.join()

    def _others(self) -> set[asyncio.Task[Any]]:
        """One of them may be the caller, which would wait for itself for ever."""
        return self._running - {asyncio.current_task()}

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # its callers may have left, and asyncio would log it as unseen


async def _outlast(tasks: Collection[asyncio.Task[Any]]) -> None:
    cancellation = None
    while not all(task.done() for task in tasks):
        try:
            await asyncio.wait(tasks)
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation


async def shielded(work: Coroutine[Any, Any, T], *, grace: float | None = None) -> T:
    """A cancellation takes effect once `work` has ended, and ends it only after `grace` seconds."""
    parent = Tasks()
    task = parent.start(work)
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        if grace is not None:
            timer = task.get_loop().call_later(grace, task.cancel)
            task.add_done_callback(lambda _: timer.cancel())
        await parent.join()
        raise
    return task.result()


async def finish_all(*work: Awaitable[T]) -> list[T]:
    """Like `gather`, but every piece has ended before the first failure is raised."""
    pieces = [asyncio.ensure_future(each) for each in work]
    await asyncio.gather(*pieces, return_exceptions=True)
    return [piece.result() for piece in pieces]
