"""What a fork is made of on Podman: an image of each container, and a copy of each volume."""

import secrets
from collections.abc import Sequence
from dataclasses import replace

from ..._errors import EngineError, SandboxError
from ..._model.engine import Identity
from ..._model.project import Volume
from ..._runtime.logs import logger
from ..._runtime.tasks import finish_all
from .. import copying, pausing
from .client import Podman, failure_or_raise
from .client.launcher import launcher_of
from .container import PodmanContainer
from .host import Host
from .image_store import ImageStore
from .inventory import label_flags, stored_labels

_COPIER = ".copier"


class ForkImages:
    """Those of one moment. They go with the last fork that runs on them."""

    def __init__(self, store: ImageStore) -> None:
        self.by_service: dict[str, str] = {}
        self.users: set[str] = set()
        self._store, self._names = store, list[str]()

    async def add(self, container: PodmanContainer, *, is_paused: bool) -> None:
        name = f"fork-{secrets.token_hex(8)}"
        saved = await container.snapshot(name, temporary=True, is_paused=is_paused)
        self._names.append(name)
        self.by_service[container.spec.service.name] = saved.image

    async def leave(self, user: str) -> None:
        self.users.discard(user)
        while self._names and not self.users:
            try:
                await self._store.snapshots.delete(self._names.pop())
            except SandboxError as error:  # it is removed when this process ends
                logger.debug("%s", error)


async def anonymous_volume(container: str, target: str) -> str | None:
    """Its name. A Podman whose settings ignore an image's VOLUMEs has made none."""
    mounts = (await Podman().inspect(container) or {}).get("Mounts") or ()
    return next((m.get("Name") for m in mounts if m["Destination"].rstrip("/") == target), None)


def keeping_its_owner(volume: Volume) -> Volume:
    """Unless it is given an owner, Podman resets a new volume's owner and mode at its first use."""
    options = volume.driver_opts.get("o", "").split(",")
    if not any(each.startswith(("uid=", "gid=")) for each in options):
        options.append("uid=0")
    return replace(volume, driver_opts={**volume.driver_opts, "o": ",".join(filter(None, options))})


async def save(
    containers: Sequence[PodmanContainer], images: ForkImages, volumes: "VolumeCopier"
) -> None:
    """All at one moment. A lone commit pauses its container by itself, with fewer processes."""
    is_lone = len(containers) == 1 and not volumes.copies
    async with pausing.all_paused(() if is_lone else containers):
        await finish_all(
            *(images.add(each, is_paused=not is_lone) for each in containers), volumes.copy()
        )


class VolumeCopier:
    def __init__(self, host: Host, fork: Identity) -> None:
        self.copies: list[tuple[str, str, str]] = []
        self._host, self._fork = host, fork

    def add(self, source: str, target: str, image: str) -> None:
        """`image` is that of a service which mounts it."""
        self.copies.append((source, target, image))

    async def copy(self) -> None:
        for source, target, image in self.copies:
            volumes = await Podman().inspect_volumes([source, target])
            folders = [each["Mountpoint"] for each in volumes]
            await (self._on_server(folders, image) if self._host.remote else self._here(folders))

    async def _here(self, folders: Sequence[str]) -> None:
        done = await launcher_of(self._host.rootless).run(*copying.SCRIPT, *folders)
        if not done.ok:
            problem = f"Could not copy the volume in {folders[0]}: {done.error_text}"
            raise EngineError(problem, remedy=copying.REMEDY)

    async def _on_server(self, folders: Sequence[str], image: str) -> None:
        """We can run nothing there but a container, and `podman cp` would lose the owners."""
        flags = [
            f"--name={self._fork.name}-{_COPIER}",
            *label_flags(stored_labels(self._fork, _COPIER)),
            # By their folders, since Podman 5 gives an empty volume to each user that mounts it.
            *(f"--volume={folders[0]}:/from:ro", f"--volume={folders[1]}:/to"),
        ]
        try:
            await Podman().run_once(image, flags, ["cp", "-a", "/from/.", "/to"])
        except EngineError as error:
            raise EngineError(
                f"A remote Podman copies a fork's volumes with the image's `cp`, which failed: "
                f"{failure_or_raise(error).reason}",
                remedy="Use an image that has `cp`, and check that the server has room.",
            ) from error
