"""Serves a container that someone else started."""

from __future__ import annotations

from ..._errors import EngineError
from ..._guest import GUEST_DIR, GUEST_PATH
from ..._model.project import Limits, Port, Service
from . import guest, images
from .client import commands as cli
from .container import PodmanContainer, inspect
from .engine import store_of
from .host import Host, probe

# /dev leaves no mark on the container's own files, but some hosts mount it noexec.
_PLACES = ("/dev", "/run", "/var/tmp", "/tmp", "")


async def attach_to(reference: str, working_dir: str) -> PodmanContainer:
    host = await probe()
    details = await inspect(reference)
    if details is None or details["State"]["Status"] != "running":
        state = details["State"]["Status"] if details else "not in Podman's store"
        raise EngineError(
            f"Cannot attach to container {reference!r}: it is {state}.",
            remedy="`podman ps` lists the containers that are running.",
        )
    name, config, limits = details["Name"], details["Config"], details["HostConfig"]
    image = await images.find(details["Image"]) if details.get("Image") else None
    is_ours = any(mount["Destination"] == GUEST_DIR for mount in details.get("Mounts") or ())
    published = details["NetworkSettings"].get("Ports") or {}
    return PodmanContainer(
        name=name,
        user=config.get("User") or "",
        working_dir=working_dir,
        makes_working_dir=working_dir not in ("/", config.get("WorkingDir")),
        host=host,
        is_attached=True,
        service=Service(
            name=name,
            environment=dict(item.partition("=")[::2] for item in config.get("Env") or ()),
            limits=Limits(memory=limits.get("Memory") or None, pids=limits.get("PidsLimit")),
            ports=tuple(Port(target=int(port.partition("/")[0])) for port in published),
        ),
        image=image or images.Image(id=""),
        snapshots=store_of(host).snapshots,
        guest_path=GUEST_PATH if is_ours else await _copy_guest(host, name),
    )


async def _copy_guest(host: Host, container: str) -> str:
    for place in _PLACES:
        path = f"{place}/.dash-sandboxes-guest"
        archive = guest.archive(host, path.rpartition("/")[2])
        target = f"{container}:{place or '/'}"
        result = await cli.run("cp", "--archive=false", "-", target, input=archive, check=False)
        if result.ok:
            # With no arguments it prints its usage; 125 to 127 and 255 are podman's own codes.
            result = await cli.run("exec", "--workdir=/", container, path, check=False)
            if result.returncode < 125:
                return path
    raise EngineError(
        f"Cannot copy a program into container {container} and run it: {result.complaint}",
        remedy="Start it with a folder that is writable and not noexec, such as /var/tmp.",
    )
