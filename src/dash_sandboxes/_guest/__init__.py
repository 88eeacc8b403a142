"""Finds the guest: the static program that serves our calls inside a container.

guest serve FD [escaped]   serve the channel on FD; 0 means stdin and stdout
guest init [-- CMD...]     as PID 1: reap, forward signals, and run CMD or stay idle;
                           also serve, if a socket waits in descriptor 3
guest stay                 do nothing, whatever signals come
guest as USER ...          any of these, as USER: for an engine that can only start root
"""

import functools
import hashlib
import os
from pathlib import Path

from .._errors import EngineError, host_errors
from .._model.linux import kernel_architecture
from .._runtime.paths import CACHE_REMEDY, cache_dir, write_whole

# /dev is a tmpfs in every container: a mount there leaves no mark on the image or on a snapshot,
# works on a read-only root, and cannot be moved away.
GUEST_DIR = "/dev/.dash-sandboxes"
GUEST_PATH = f"{GUEST_DIR}/guest"
# As PID 1, `init` exits with this in place of 137, which it keeps for an end that the host caused.
KILLED_INSIDE = 201


def packaged_guest(architecture: str) -> Path:
    """The binary for the engine's host; the image's architecture does not matter."""
    architecture = kernel_architecture(architecture)
    binary = Path(__file__).parent / "bin" / f"guest-{architecture}"
    if not binary.is_file():
        raise EngineError(
            f"This installation of dash-sandboxes has no guest program for {architecture}.",
            remedy="Install a release wheel, or install from source on that architecture.",
        )
    return binary


@functools.cache
def _contents(architecture: str) -> tuple[bytes, str]:
    contents = packaged_guest(architecture).read_bytes()
    return contents, hashlib.sha256(contents).hexdigest()[:16]


def guest_folder(architecture: str) -> Path:
    """A folder to mount at `GUEST_DIR`, named by its contents so that upgrades leave it alone."""
    contents, digest = _contents(architecture)
    folder = cache_dir("guest") / digest
    with host_errors("copy the guest program to the cache", CACHE_REMEDY):
        if not (folder / "guest").exists():
            folder.mkdir(exist_ok=True)
            write_whole(folder / "guest", contents, 0o755)
        for path in (folder, folder / "guest"):  # whatever the umask: any user inside runs it
            if path.stat().st_mode & 0o055 != 0o055:
                path.chmod(0o755)
    if not os.access(folder / "guest", os.X_OK):
        raise EngineError(
            f"Programs in {folder} cannot be run; its file system may be mounted noexec.",
            remedy="Set XDG_CACHE_HOME to a folder where they can.",
        )
    return folder
