"""The folders that a sandbox is made of, which someone on the host may delete or replace."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from .._errors import EngineError

# Programs tell by it that they are in a container.
_MARK = ".dockerenv"


def make_layer(upper: Path, image: Sequence[Path]) -> None:
    """A new writable one, for over the folders of that image."""
    upper.mkdir()
    upper.chmod(0o755)  # this is "/" inside, whatever our umask
    if not any(os.path.lexists(folder / _MARK) for folder in image):
        (upper / _MARK).touch()
        (upper / _MARK).chmod(0o755)


class Layers:
    """A mounted folder keeps its inode, so one that is made again has another."""

    def __init__(self, sandbox: str, *, image: Sequence[Path], own: Sequence[Path]) -> None:
        self._sandbox = sandbox
        folders = dict.fromkeys(image, True) | dict.fromkeys(own, False)
        stamps = {entry: _stamp(*entry) for entry in folders.items()}
        self._stamps = {entry: stamp for entry, stamp in stamps.items() if stamp}

    def require_intact(self) -> None:
        for (folder, is_image), stamp in self._stamps.items():
            if _stamp(folder, is_image) != stamp:
                raise EngineError(
                    f"The {'image' if is_image else 'layer'} of the sandbox {self._sandbox} was "
                    f"deleted or changed on the host while it was in use: {folder}",
                    remedy="Keep cleaners of old files, and other people, away from that folder.",
                )


def _stamp(folder: Path, is_image: bool) -> tuple[int, int] | None:
    with contextlib.suppress(OSError):
        status = folder.stat()
        return status.st_ino, status.st_mtime_ns if is_image else 0
    return None
