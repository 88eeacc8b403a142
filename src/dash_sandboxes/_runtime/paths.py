"""Folders of ours on the host, private to the user, and the files that runs share."""

import fcntl
import os
from pathlib import Path

import platformdirs

from .._errors import EngineError

CACHE_REMEDY = "Set XDG_CACHE_HOME to a folder with free space."
_TAIL_BYTES = 64 << 10


def cache_dir(name: str) -> Path:
    """A folder for what can be made again."""
    return _private(platformdirs.user_cache_path("dash-sandboxes"), name, "XDG_CACHE_HOME")


def state_dir(name: str) -> Path:
    """A folder for what one run must tell the next."""
    return _private(platformdirs.user_state_path("dash-sandboxes"), name, "XDG_STATE_HOME")


def write_whole(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file in one step: no reader sees a part of it, and a failure leaves the old one."""
    draft = path.with_name(f".draft-{os.urandom(8).hex()}")
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def read_if_there(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""


def end_of_log(log: Path) -> str:
    """Whole lines only, since what is left of a secret that was cut could not be hidden."""
    try:
        with log.open("rb") as file:
            start = file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
    return (text.partition("\n")[2] if start else text).strip()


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
