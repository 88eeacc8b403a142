"""Warnings that are given once, and that `DASH_SANDBOXES_STRICT=1` turns into errors."""

import functools
import logging
import os

from .._errors import UnsupportedError

logger = logging.getLogger("dash_sandboxes")


def is_strict() -> bool:
    return os.environ.get("DASH_SANDBOXES_STRICT", "").lower() not in ("", "0", "false", "no")


@functools.cache
def warn_once(message: str) -> None:
    logger.warning(message)


def not_enforced(message: str) -> None:
    """Report something that the config asks for and this host will not do."""
    if is_strict():
        raise UnsupportedError(message, remedy="Unset DASH_SANDBOXES_STRICT to run without it.")
    warn_once(message)
