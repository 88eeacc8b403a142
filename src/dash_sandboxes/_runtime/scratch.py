"""A temporary folder that is large enough for an image, and outlives no run."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import TemporaryDirectory

from .._errors import host_errors
from . import reaper
from .tasks import shielded


@contextlib.asynccontextmanager
async def folder_for_images() -> AsyncIterator[Path]:
    # Like Podman, we do not default to /tmp, which is often in memory.
    root = Path(os.environ.get("TMPDIR") or "/var/tmp").absolute()
    with host_errors(f"make a folder in {root}", "Set TMPDIR to a folder with room for an image."):
        # Its removal also copes with folders that are read-only, as a build's context may have.
        folder = TemporaryDirectory("", "dash-sandboxes-", root, ignore_cleanup_errors=True)
    path = Path(folder.name)
    ticket = reaper.remove_path(path)
    try:
        yield path
    finally:
        await shielded(asyncio.to_thread(folder.cleanup))
        if not path.exists():
            ticket.release()
