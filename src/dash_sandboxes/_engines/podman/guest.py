"""Puts the guest where a container can run it, read-only."""

from __future__ import annotations

from ..._errors import EngineError
from ..._guest import GUEST_DIR, guest_folder, packaged_guest
from ..._runtime.once import Once
from . import mounts
from .client import commands as cli
from .host import Host

_images: Once[str] = Once()


async def mount_flag(host: Host) -> str:
    try:
        folder = guest_folder(host.architecture)
    except OSError as error:
        raise EngineError(
            f"Cannot copy the guest program to the cache: {error}.",
            remedy="Set XDG_CACHE_HOME to a folder with free space.",
        ) from error
    if not host.remote:
        label = ["relabel=shared"] if host.selinux else []
        return mounts.mount_flag(
            "type=bind", f"source={folder}", f"target={GUEST_DIR}", "ro", *label
        )
    # A server cannot see our cache. An image, unlike a volume, is filled in one step.
    name = f"localhost/dash-sandboxes-guest:{folder.name}"
    await _images.get((host, name), lambda: _import(host, name))
    return mounts.mount_flag("type=image", f"source={name}", f"target={GUEST_DIR}")


def archive(host: Host, path: str) -> bytes:
    return mounts.archive(
        [(mounts.entry(path, 0o755), packaged_guest(host.architecture).read_bytes())]
    )


async def _import(host: Host, name: str) -> str:
    if not (await cli.run("image", "exists", name, check=False)).ok:
        await cli.run("import", "--quiet", "-", name, input=archive(host, "guest"))
    return name
