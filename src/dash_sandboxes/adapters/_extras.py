"""What to say when an extra is not installed."""

import contextlib
from collections.abc import Iterator


def how_to_install(extra: str) -> str:
    return f"In a clone of dash-sandboxes, run: pip install '.[{extra}]'"


@contextlib.contextmanager
def needs_extra(extra: str, *, note: str = "") -> Iterator[None]:
    """Around the first import of a harness, or of what its own extras bring."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"dash_sandboxes.adapters.{extra} needs the {extra!r} extra ({error}).\n"
            f"{how_to_install(extra)}{note}",
            name=error.name,
        ) from error
