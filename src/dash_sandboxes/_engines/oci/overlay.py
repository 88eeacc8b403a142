"""A container's root. It is mounted where only we see it, and only until the runtime has a copy.

So it goes with the container, however that ends, and there is never a mount to clean up.
"""

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from ctypes import c_ulong
from pathlib import Path

from ..._errors import EngineError, ImageError
from ..worker.libc import call_libc
from .folders import Launch

_CLONE_NEWNS, _MS_REC, _MS_SLAVE, _MNT_DETACH = 0x20000, 0x4000, 0x80000, 2
_REMEDY = (
    "The oci provider needs Linux 5.11 or later, and Podman's store on a local disk that is no "
    "overlay itself. `dash-sandboxes doctor` shows where that is. Or use the podman provider."
)


def hide_our_mounts() -> None:
    call_libc("unshare", _CLONE_NEWNS)
    call_libc("mount", None, b"/", None, c_ulong(_MS_REC | _MS_SLAVE), None)


@contextlib.contextmanager
def mounted(container: Path, launch: Launch, *, writable: bool = True) -> Iterator[Path]:
    root = container / ("root" if writable else "view")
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
        upper = short([container / "upper"])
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
    try:
        yield root
    finally:
        with contextlib.suppress(OSError):  # someone may have deleted the folder
            call_libc("umount2", bytes(root), _MNT_DETACH)
