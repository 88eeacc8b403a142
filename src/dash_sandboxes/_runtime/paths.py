"""Folders of ours on the host, private to the user, and locks on the files that runs share."""

from __future__ import annotations

import fcntl
from pathlib import Path

import platformdirs

from .._errors import EngineError


def cache_dir(name: str) -> Path:
    """A folder for what can be made again."""
    return _private(platformdirs.user_cache_path("dash-sandboxes"), name, "XDG_CACHE_HOME")


def state_dir(name: str) -> Path:
    """A folder for what one run must tell the next."""
    return _private(platformdirs.user_state_path("dash-sandboxes"), name, "XDG_STATE_HOME")


def try_lock(descriptor: int) -> bool:
    """False only if another holds it."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # Lustre and NFS can be mounted without locks, and NFS locks only what is writable
    return True


def _private(root: Path, name: str, variable: str) -> Path:
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        (root / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise EngineError(
            f"Cannot make {root / name}: {error.strerror}.",
            remedy=f"Set {variable} to a folder that you can write to.",
        ) from error
    return root / name
