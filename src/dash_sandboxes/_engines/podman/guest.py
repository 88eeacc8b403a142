"""Puts the guest where a container can run it."""

from ..._errors import EngineError
from ..._guest import GUEST_DIR, guest_folder
from ..._runtime.once import Once
from . import archives
from .client import Podman, failure_or_raise
from .host import Host
from .mounts import csv_mount, takes_labels

# /dev leaves no mark on the container's own files, but some hosts mount it noexec.
_PLACES = ("/dev", "/run", "/var/tmp", "/tmp", "/")
_COPY_NAME = ".dash-sandboxes-guest"

_imported: Once[None] = Once()


async def mount_flag(host: Host) -> str:
    """For a container of ours, which gets it read-only."""
    folder = guest_folder(host.architecture)
    if not host.remote and (not host.selinux or takes_labels(folder)):
        label = ["relabel=shared"] if host.selinux else []
        return csv_mount("type=bind", f"source={folder}", f"target={GUEST_DIR}", "ro", *label)
    # A server cannot see our cache, and SELinux lets no container run a file that has no label.
    # An image, unlike a volume, is filled in one step.
    name = f"localhost/dash-sandboxes-guest:{folder.name}"
    await _imported.get((host, name), lambda: _import(host, name))
    return csv_mount("type=image", f"source={name}", f"target={GUEST_DIR}")


async def _import(host: Host, name: str) -> None:
    if not await Podman().exists("image", name):
        await Podman().import_image(archives.of_guest(host.architecture, "guest"), name)


async def copy_into(container: str, host: Host) -> str:
    """For a container that is running already. Gives the copy's path."""
    archive = archives.of_guest(host.architecture, _COPY_NAME)
    for place in _PLACES:
        path = f"{place.rstrip('/')}/{_COPY_NAME}"
        try:
            await Podman().unpack(archive, container, place)
            await Podman().require_runnable(container, path)
            return path
        except EngineError as error:
            reason = failure_or_raise(error).reason
    raise EngineError(
        f"Cannot copy a program into container {container} and run it: {reason}",
        remedy="Start it with a folder that is writable and not noexec, such as /var/tmp.",
    )
