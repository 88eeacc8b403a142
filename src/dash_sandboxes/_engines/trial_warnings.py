"""For `doctor`, whose checks say what a trial sandbox would warn of."""

import contextlib
import logging
from collections.abc import Iterator

from .._runtime.logs import logger


@contextlib.contextmanager
def held_back() -> Iterator[list[str]]:
    warnings: list[str] = []

    def passes(record: logging.LogRecord) -> bool:
        if record.levelno == logging.WARNING:
            warnings.append(record.getMessage())
        return record.levelno != logging.WARNING

    logger.addFilter(passes)
    try:
        yield warnings
    finally:
        logger.removeFilter(passes)
