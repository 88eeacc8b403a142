"""Serves a container that someone else started."""

from ..._errors import EngineError
from ..._guest import GUEST_DIR, GUEST_PATH
from ..._model.images import variables_of
from ..._model.plan import ContainerSpec
from ..._model.project import Limits, Port, Service
from . import guest, images
from .client import Podman
from .container import PodmanContainer
from .host import probe
from .image_store import store_of


async def attach(container: str, working_dir: str) -> PodmanContainer:
    """We copy the guest in, and never remove the container."""
    host = await probe()
    details = await Podman().inspect(container)
    if details is None or details["State"]["Status"] != "running":
        state = details["State"]["Status"] if details else "not in Podman's store"
        raise EngineError(
            f"Cannot attach to container {container!r}: it is {state}.",
            remedy="`podman ps` lists the containers that are running.",
        )
    name, config, limits = details["Name"], details["Config"], details["HostConfig"]
    image = await images.find(details["Image"]) if details.get("Image") else None
    has_guest = any(mount["Destination"] == GUEST_DIR for mount in details.get("Mounts") or ())
    published = details["NetworkSettings"].get("Ports") or {}
    service = Service(
        name=name,
        user=config.get("User"),
        working_dir=working_dir,
        fallback_working_dir=working_dir,  # so that it is the user's, if it has to be made
        environment=variables_of(config),
        limits=Limits(memory=limits.get("Memory") or None, pids=limits.get("PidsLimit")),
        ports=tuple(Port(target=int(port.partition("/")[0])) for port in published),
    )
    return PodmanContainer(
        name=name,
        id=details["Id"],
        spec=ContainerSpec(service, image or images.PodmanImage()),
        lacks_working_dir=working_dir not in ("/", config.get("WorkingDir")),
        store=store_of(host),
        guest_path=GUEST_PATH if has_guest else await guest.copy_into(name, host),
        is_attached=True,
    )
