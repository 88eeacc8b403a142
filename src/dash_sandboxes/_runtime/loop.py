"""The private event loop on which all engines and sessions run, and the way onto it.

One thread serves asyncio, trio and plain callers alike, outlives the task that started a sandbox,
and keeps tunnels moving while the caller's own loop is busy. Work runs in a copy of the caller's
context, so what it logs reaches the right sample.
"""

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, TypeVar

import anyio
import sniffio

from . import interrupts
from .once import per_process
from .tasks import Tasks, shielded

T = TypeVar("T")
Undo = Callable[[T], Coroutine[Any, Any, object]]

# How long a cancelled caller waits for the work to clean up after itself.
_CLEANUP_WAIT = 60.0

_loop: asyncio.AbstractEventLoop | None = None
_starting = threading.Lock()
_this_thread = threading.local()
# The parent of all that callers have handed over.
_handed_over = per_process(Tasks)


class Threads(ThreadPoolExecutor):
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
            loop = asyncio.SelectorEventLoop()
            loop.set_default_executor(Threads())
            threading.Thread(target=_run, args=[loop], name="dash-sandboxes", daemon=True).start()
            _loop = loop  # only now, since a host may refuse the thread
        return _loop


def _run(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio lets SystemExit and KeyboardInterrupt end its loop, and every caller would hang."""
    forbid_blocking()
    while True:
        with contextlib.suppress(BaseException):
            loop.run_forever()


def _forget_after_fork() -> None:
    global _loop, _starting
    # Closing the parent's loop here would unregister its descriptors from the shared epoll.
    _inherited.append(_loop)
    _loop, _starting = None, threading.Lock()


_inherited: list[object] = []
os.register_at_fork(after_in_child=_forget_after_fork)


def soon(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """From anywhere, a finalizer included: start `work` if the private loop has ever run."""
    if _loop:
        _loop.call_soon_threadsafe(lambda: _handed_over().start(work()), context=_our_context())


def on_callers_loop(work: Callable[[T], object]) -> Callable[[T], None]:
    """For the private loop to call what is safe only on the loop of the task that asks here."""
    later: Callable[..., object]
    if sniffio.current_async_library() == "trio":
        import trio

        later = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        later = asyncio.get_running_loop().call_soon_threadsafe

    def hand_over(value: T) -> None:
        with contextlib.suppress(RuntimeError):  # that loop has closed
            later(work, value)

    return hand_over


def _our_context() -> contextvars.Context:
    """A copy of the caller's, which must not say that we run under the caller's library."""
    context = contextvars.copy_context()
    context.run(sniffio.current_async_library_cvar.set, None)
    return context


class _Crossing(Generic[T]):
    """One piece of work on the private loop. `wake` is called there when it has ended."""

    def __init__(
        self, work: Coroutine[Any, Any, T], wake: Callable[[], object], undo: Undo[T] | None
    ) -> None:
        self._loop = _private_loop()
        self._wake = wake
        self._undo = undo
        self.has_ended = False
        self._context = _our_context()
        self._loop.call_soon_threadsafe(self._start, work)

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self.task = _handed_over().start(work, self._context)
        self.task.add_done_callback(self._ended)

    def _ended(self, _: object) -> None:
        self.has_ended = True
        self.wake()

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed, or it is awake
            self._wake()

    @contextlib.contextmanager
    def until_impatient(self) -> Iterator[None]:
        interrupts.waits.add(self.wake)
        try:
            if interrupts.is_impatient():
                self.wake()
            yield
        finally:
            interrupts.waits.discard(self.wake)

    def cancel(self) -> None:
        # One turn later, so that the work has begun and a `shielded` in it takes effect.
        self._loop.call_soon_threadsafe(self._loop.call_soon, self._cancel)

    def _cancel(self) -> None:
        self.task.cancel()
        self.task.add_done_callback(self._orphaned)

    def _orphaned(self, task: asyncio.Task[T]) -> None:
        if self._undo and not task.cancelled() and not task.exception():
            _handed_over().start(self._undo(task.result()), self._context)


async def call(work: Coroutine[Any, Any, T], undo: Undo[T] | None = None) -> T:
    """Await `work` from any asyncio or trio task. Cancelling the caller cancels it.

    If it had succeeded already, `undo` gets the result that nobody will take, on the private loop.
    """
    if _is_private():
        return await work
    crossing, ended = _cross(work, undo)
    await _wait(crossing, ended)
    return crossing.task.result()


async def clean_up(work: Coroutine[Any, Any, T]) -> T | None:
    """`call`, for work that nothing cuts short. After a second Ctrl-C it is not waited for."""
    if _is_private():
        return await shielded(work)
    crossing, ended = _cross(shielded(work), None)
    with interrupts.watching_clean_up(), crossing.until_impatient():
        await _wait(crossing, ended)
    return crossing.task.result() if crossing.has_ended else None


def _cross(work: Coroutine[Any, Any, T], undo: Undo[T] | None) -> tuple[_Crossing[T], Any]:
    ended: Any
    if sniffio.current_async_library() == "trio":
        import trio

        ended, token = trio.Event(), trio.lowlevel.current_trio_token()
        return _Crossing(work, lambda: token.run_sync_soon(ended.set), undo), ended
    ended, loop = asyncio.Event(), asyncio.get_running_loop()
    return _Crossing(work, lambda: loop.call_soon_threadsafe(ended.set), undo), ended


async def _wait(crossing: _Crossing[T], ended: Any) -> None:
    try:
        await ended.wait()
    except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
        crossing.cancel()
        if loop := asyncio._get_running_loop():
            loop.call_soon(interrupts.notice_abandoned_loop)
        with crossing.until_impatient(), anyio.move_on_after(_CLEANUP_WAIT, shield=True):
            await ended.wait()
        raise


def _is_private() -> bool:
    return _loop is not None and asyncio._get_running_loop() is _loop


def forbid_blocking() -> None:
    """For a thread that the work itself needs, so that it can never wait for that work."""
    _this_thread.is_needed = True


def _can_block() -> bool:
    """A finalizer may run on any thread of ours, or after Python has frozen them."""
    return not hasattr(_this_thread, "is_needed") and not sys.is_finalizing()


def call_sync(work: Coroutine[Any, Any, T], undo: Undo[T] | None = None) -> T:
    """Wait for `work` from any other thread. KeyboardInterrupt cancels it."""
    if not _can_block():
        work.close()
        raise RuntimeError("A sandbox call would block for ever here: do not make it in __del__.")
    ended = threading.Lock()
    ended.acquire()
    crossing = _Crossing(work, ended.release, undo)
    try:
        ended.acquire()
    except BaseException as error:
        crossing.cancel()
        is_second_press = isinstance(error.__context__, KeyboardInterrupt)
        if not (is_second_press or crossing.has_ended):
            ended.acquire(timeout=_CLEANUP_WAIT)
        raise
    return crossing.task.result()


def clean_up_sync(work: Callable[[], Coroutine[Any, Any, object]]) -> None:
    """`clean_up` for plain callers and finalizers. If Python is ending, the reaper does it."""
    with interrupts.watching_clean_up():
        if _can_block() and not interrupts.is_impatient():
            call_sync(shielded(work()))
        else:
            soon(lambda: shielded(work()))
