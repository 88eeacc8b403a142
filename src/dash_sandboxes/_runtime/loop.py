"""The private event loop on which all engines and sessions run, and the way onto it.

One thread serves asyncio, trio and plain callers alike, outlives the task that started a sandbox,
and keeps tunnels moving while the caller's own loop is busy. Work runs in a copy of the caller's
context, so what it logs reaches the right sample.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import anyio
import sniffio

T = TypeVar("T")

# How long a cancelled caller waits for the work to clean up after itself.
_CLEANUP_WAIT = 60.0

_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()
_tasks: set[asyncio.Task[Any]] = set()


class _Threads(ThreadPoolExecutor):
    """Python shuts pools when the main thread ends, before other threads and `atexit` have run."""

    def submit(self, work: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        try:
            return super().submit(work, *args, **kwargs)
        except RuntimeError as error:
            if "cannot schedule" not in str(error):  # after any other, the work is in the queue
                raise
        done: Future[T] = Future()
        done.set_result(work(*args, **kwargs))
        return done


def _private_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _starting:
        if _loop is None:
            _loop = asyncio.SelectorEventLoop()
            _loop.set_default_executor(_Threads())
            threading.Thread(target=_loop.run_forever, name="dash-sandboxes", daemon=True).start()
        return _loop


def _forget_after_fork() -> None:
    global _loop, _starting
    # Closing the parent's loop here would unregister its descriptors from the shared epoll.
    _inherited.append(_loop)
    _loop, _starting = None, threading.Lock()


_inherited: list[object] = []
os.register_at_fork(after_in_child=_forget_after_fork)


def background(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """From the private loop: start a task that nobody has to hold on to."""
    task = asyncio.get_running_loop().create_task(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def soon(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """From anywhere, a finalizer included: start `work` if the private loop has ever run."""
    if _loop:
        _loop.call_soon_threadsafe(lambda: background(work()))


async def finish_all(*work: Awaitable[None]) -> None:
    """Let every piece end before the first failure is raised, so that a clean-up misses nothing."""
    for outcome in await asyncio.gather(*work, return_exceptions=True):
        if outcome is not None:
            raise outcome


def mark_seen(task: asyncio.Task[Any]) -> None:
    """For an ended task whose callers may have left: asyncio would log its failure as unseen."""
    if not task.cancelled():
        task.exception()


async def uninterrupted(work: Coroutine[Any, Any, T]) -> T:
    """From the private loop: finish `work` even if cancelled meanwhile, then honour that."""
    task = background(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        mark_seen(task)
        raise


class _Crossing(Generic[T]):
    """One piece of work on the private loop. `wake` is called there when it has ended."""

    def __init__(
        self,
        work: Coroutine[Any, Any, T],
        wake: Callable[[], object],
        undo: Callable[[T], object] | None,
    ) -> None:
        self._loop = _private_loop()
        self._wake = wake
        self._undo = undo
        context = contextvars.copy_context()
        context.run(sniffio.current_async_library_cvar.set, None)
        self._loop.call_soon_threadsafe(self._start, work, context)

    def _start(self, work: Coroutine[Any, Any, T], context: contextvars.Context) -> None:
        self.task = self._loop.create_task(work, context=context)
        _tasks.add(self.task)
        self.task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[T]) -> None:
        _tasks.discard(task)
        mark_seen(task)
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            self._wake()

    def cancel(self) -> None:
        # One turn later, so that the work has begun and an `uninterrupted` in it takes effect.
        self._loop.call_soon_threadsafe(self._loop.call_soon, self._cancel)

    def _cancel(self) -> None:
        self.task.cancel()
        self.task.add_done_callback(self._orphaned)

    def _orphaned(self, task: asyncio.Task[T]) -> None:
        if self._undo and not task.cancelled() and not task.exception():
            self._undo(task.result())


async def call(work: Coroutine[Any, Any, T], undo: Callable[[T], object] | None = None) -> T:
    """Await `work` from any asyncio or trio task. Cancelling the caller cancels it.

    If it had succeeded already, `undo` gets the result that nobody will take, on the private loop.
    """
    ended: Any
    if sniffio.current_async_library() == "trio":
        import trio

        ended, token = trio.Event(), trio.lowlevel.current_trio_token()
        crossing = _Crossing(work, lambda: token.run_sync_soon(ended.set), undo)
    else:
        ended, loop = asyncio.Event(), asyncio.get_running_loop()
        if loop is _loop:
            return await work
        crossing = _Crossing(work, lambda: loop.call_soon_threadsafe(ended.set), undo)
    try:
        await ended.wait()
    except anyio.get_cancelled_exc_class():
        crossing.cancel()
        with anyio.move_on_after(_CLEANUP_WAIT, shield=True):
            await ended.wait()
        raise
    return crossing.task.result()


def can_block() -> bool:
    """A finalizer may run on the private loop itself, or after Python has frozen its thread."""
    is_private = _loop is not None and asyncio._get_running_loop() is _loop
    return not is_private and not sys.is_finalizing()


def call_sync(work: Coroutine[Any, Any, T]) -> T:
    """Wait for `work` from any other thread. KeyboardInterrupt cancels it."""
    if not can_block():
        work.close()
        raise RuntimeError("A sandbox call would block for ever here: do not make it in __del__.")
    ended = threading.Lock()
    ended.acquire()
    crossing = _Crossing(work, ended.release, None)
    try:
        ended.acquire()
    except BaseException:
        crossing.cancel()
        ended.acquire(timeout=_CLEANUP_WAIT)
        raise
    return crossing.task.result()
