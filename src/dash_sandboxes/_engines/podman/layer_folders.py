"""The folders in which a local Podman keeps an image's files."""

from collections.abc import Sequence

from ..._errors import EngineError
from ..._runtime.once import Once
from .client import Podman
from .host import Host
from .images import PodmanImage, find

_found: Once[Sequence[str]] = Once()


async def folders_of(image: PodmanImage, host: Host) -> Sequence[str]:
    """The top one first."""

    async def ask() -> Sequence[str]:
        if copies_images(host):
            return [await Podman().vfs_folder("image", image.id, rootless=host.rootless)]
        if not (listed := await find(image.id)) or not listed.folders:
            raise EngineError(f"Podman names no layers for the image {image.id[:12]}.")
        return listed.folders

    return image.folders or await _found.get((host, image.id), ask)


def copies_images(host: Host) -> bool:
    return bool(host.info["store"]["graphDriverName"] == "vfs")
