"""Making an entry of the image cache once, though runs on many machines ask for it together."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from .._runtime.paths import try_lock


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


@contextlib.asynccontextmanager
async def locked(path: Path, on_wait: Callable[[], None]) -> AsyncIterator[None]:
    """The lock only saves work. Entries appear by rename, so they are whole even without it."""
    with path.open("a") as lock:
        if not try_lock(lock.fileno()):
            on_wait()
            while not try_lock(lock.fileno()):
                await asyncio.sleep(0.2)
        yield
