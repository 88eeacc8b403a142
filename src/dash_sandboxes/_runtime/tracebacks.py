"""Makes Rich, which draws the error that ends an Inspect task, leave out the traceback."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType

from .._errors import SandboxError


@contextlib.contextmanager
def briefly(kind: type[Exception] = SandboxError) -> Iterator[None]:
    """For what may end a task. Such an error keeps its type, and its own frames in the log.

    It loses its `__cause__`, and so the log loses the frames of that.
    """
    try:
        yield
    except kind as error:
        if os.environ.get("INSPECT_TRACEBACK_LOCALS") != "1":  # whoever sets it wants frames
            _hide_frames(error)
        raise


def _hide_frames(error: BaseException) -> None:
    """Rich leaves out a guard's frame and all that come before it, so we put one last."""
    error.__cause__ = None  # Rich would draw it too, and our text has what it said
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    guard = _shown_without_traceback()
    if last and last.tb_frame.f_code is not guard.f_code:  # samples may share one error
        last.tb_next = TracebackType(None, guard, guard.f_lasti, guard.f_lineno)


def _shown_without_traceback() -> FrameType:
    _rich_traceback_guard = True
    return sys._getframe()
