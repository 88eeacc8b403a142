"""A container's root: its image's layers, with its own on top."""

import contextlib
import os
import shutil
from collections.abc import Sequence
from ctypes import c_ulong
from pathlib import Path

from ..._errors import EngineError, ImageError
from ..worker.libc import call_libc
from .folders import Launch, upper_in

_REMEDY = (
    "The oci provider needs Linux 5.11 or later, and Podman's store on a local disk that is no "
    "overlay itself. `dash-sandboxes doctor` shows where that is. Or use the podman provider."
)


def mount(container: Path, launch: Launch, *, writable: bool = True) -> Path:
    """Call it in a `View`."""
    root = container / "root"
    root.mkdir(exist_ok=True)
    with contextlib.ExitStack() as opened:

        def short(folders: Sequence[str | Path]) -> str:
            """All options must fit in a page, and can hold no path with a comma or a colon."""
            descriptors = []
            for folder in folders:
                descriptors.append(os.open(folder, os.O_PATH | os.O_DIRECTORY))
                opened.callback(os.close, descriptors[-1])
            return ":".join(f"/proc/self/fd/{each}" for each in descriptors)

        try:
            lower = short(launch.layers)
        except FileNotFoundError as error:
            problem = f"The image was removed from Podman's store meanwhile: {error.filename}"
            raise ImageError(problem, remedy="Run again.") from error
        upper = short([upper_in(container)])
        if writable:
            shutil.rmtree(container / "work", ignore_errors=True)  # a volatile one serves once
            (container / "work").mkdir()
            # Otherwise each unmount would wait for all that anyone has written to that disk.
            options = (
                f"volatile,lowerdir={lower},upperdir={upper},workdir={short([container / 'work'])}"
            )
        else:
            options = f"lowerdir={upper}:{lower}"
        # Whatever the kernel's defaults, the upper folder must mean the same when it is copied.
        options += ",userxattr" if launch.is_rootless else ",redirect_dir=off,metacopy=off"
        try:
            data = f"{options},index=off".encode()
            call_libc("mount", b"overlay", bytes(root), b"overlay", c_ulong(0), data)
        except OSError as error:
            problem = f"Cannot mount a sandbox's files in {container}: {error.strerror}."
            raise EngineError(problem, remedy=_REMEDY) from error
    return root
