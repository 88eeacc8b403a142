"""Makes Inspect show a mistake as its few lines, with no traceback.

An error that ends a task is drawn by Rich. One that ends the program goes to Inspect's hook, which
is brief only for its own `PrerequisiteError`.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any

from rich.markup import escape

from .._errors import EngineError, SandboxError
from .private_names import ask, find


@contextlib.contextmanager
def briefly(kind: type[Exception] = SandboxError) -> Iterator[None]:
    """For what may end a task. Such an error keeps its type, and its frames in the log."""
    try:
        yield
    except kind as error:
        if os.environ.get("INSPECT_TRACEBACK_LOCALS") != "1":  # whoever sets it wants frames
            _hide_frames(error)
        raise


@contextlib.contextmanager
def as_prerequisite() -> Iterator[None]:
    """For what is found before any sample, which may end either a task or the program."""
    try:
        yield
    except (SandboxError, OSError) as error:
        unmet = ask("PrerequisiteError", str(error))
        with briefly(Exception):
            raise _as_written(unmet) if unmet else EngineError(str(error)) from None


@contextlib.contextmanager
def also_as_prerequisite() -> Iterator[None]:
    """For what ends the program, where callers of `eval` catch our own type."""
    try:
        yield
    except SandboxError as error:
        if not (prerequisite := find("PrerequisiteError")):
            raise
        ours = type(error)
        # Inspect's constructor sets `message`, which ours only gives.
        both = type(ours.__name__, (ours, prerequisite), {"message": None})(str(error))
        vars(both).update(vars(error))
        raise _as_written(both) from None


def _as_written(prerequisite: Any) -> Any:
    """Inspect's hook would take `[sleep, infinity]` for markup, and fold a command in two."""
    if hasattr(prerequisite, "markup"):
        prerequisite.markup = False
    else:
        prerequisite.message = escape(prerequisite.message)
    return prerequisite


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
