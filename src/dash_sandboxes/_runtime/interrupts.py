"""Counts Ctrl-C, so that a second one ends a wait for clean-up. The reaper then does the rest.

Event loops turn the first into a cancellation, which clean-up is right to sit out, and give no
sign of the second to a task that is shielded.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

# Each ends one caller's wait.
waits: set[Callable[[], object]] = set()

_presses_left: dict[object, int] = {}
_previous: Any = None
# A wait was ended, and the program has not been seen to go on since.
_has_given_up = False


def is_impatient() -> bool:
    return any(left <= 0 for left in list(_presses_left.values()))


@contextlib.contextmanager
def watching(presses: int) -> Iterator[None]:
    """Inside, that many presses end all `waits`. The program's own handler still gets each one."""
    global _previous
    handler, watch = signal.getsignal(signal.SIGINT), object()
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    if not _presses_left and handler is not _on_press:
        _previous = signal.signal(signal.SIGINT, _on_press)
    _presses_left[watch] = presses
    try:
        yield
    finally:
        del _presses_left[watch]
        if not _presses_left and signal.getsignal(signal.SIGINT) is _on_press:
            signal.signal(signal.SIGINT, _previous)


def watching_clean_up() -> contextlib.AbstractContextManager[None]:
    """`watching` for the second press. An interruption that is being handled was the first."""
    global _has_given_up
    error = sys.exception()
    if error is None or isinstance(error, Exception | SystemExit):
        _has_given_up = False
        return watching(2)
    twice = all(isinstance(each, KeyboardInterrupt) for each in (error, error.__context__))
    return watching(0 if twice or _has_given_up else 1)


def notice_abandoned_loop() -> None:
    """A callback for an asyncio loop that has cancelled a wait of ours.

    Another library may have replaced our handler, as Inspect's control server does. But at the
    second press `asyncio.run` cancels every task, and runs its loop with that exception in hand.
    """
    if isinstance(sys.exception(), KeyboardInterrupt):
        _presses_left.update(dict.fromkeys(_presses_left, 0))
        _give_up()


def _give_up() -> None:
    global _has_given_up
    _has_given_up = True
    for end_wait in list(waits):
        end_wait()


def _on_press(number: int, frame: FrameType | None) -> None:
    global _previous
    for watch in _presses_left:
        _presses_left[watch] -= 1
    if is_impatient():
        _give_up()
    try:
        _previous(number, frame)
    finally:
        # Under trio, Inspect's handler puts another in its place for the second press.
        successor = signal.getsignal(signal.SIGINT)
        if _presses_left and successor is not _on_press and callable(successor):
            _previous = signal.signal(signal.SIGINT, _on_press)
