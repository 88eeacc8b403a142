"""Reports a mistake as Inspect's `PrerequisiteError`, the one error that its hook shows briefly."""

import contextlib
from collections.abc import Iterator
from typing import Any

from rich.markup import escape

from .._errors import EngineError, SandboxError
from .._runtime.tracebacks import briefly
from .private_names import ask, find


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
