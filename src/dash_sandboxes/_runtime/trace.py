"""Log records in the shape that `inspect trace` reads, made without importing Inspect.

Inspect puts its handler on the root logger and writes every record of level TRACE to its trace
file. Anywhere else they go only to a handler that takes records below INFO.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

TRACE = 13

_logger = logging.getLogger("dash_sandboxes.trace")


@contextmanager
def trace(action: str, detail: str) -> Iterator[None]:
    """Record when an action starts and how it ends. `detail` must hold no secrets."""
    # Only Inspect names this level. Elsewhere the user's own logging levels decide.
    if _logger.level == logging.NOTSET and logging.getLevelName(TRACE) == "TRACE":
        _logger.setLevel(TRACE)
    shared = {"action": action, "detail": detail, "trace_id": uuid.uuid4().hex}
    began = time.monotonic()

    def record(event: str, **fields: object) -> None:
        if event != "enter":
            fields["duration"] = time.monotonic() - began
        extra = {**shared, "event": event, **fields}
        _logger.log(TRACE, "%s: %s (%s)", action, detail, event, extra=extra)

    record("enter", start_time=time.time())
    try:
        yield
    except (asyncio.CancelledError, KeyboardInterrupt):
        record("cancel")
        raise
    except TimeoutError:
        record("timeout")
        raise
    except Exception as error:
        record("error", error=str(error), error_type=type(error).__name__, stacktrace="")
        raise
    record("exit")
