"""Snapshots: images committed from containers, with nothing of ours left in their settings."""

import asyncio
import contextlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ..._errors import ConfigError, EngineError, ImageError
from ..._model.images import Snapshot
from ..._model.plan import ContainerSpec
from ..._runtime import reaper
from ..._runtime.tasks import shielded
from ..oci import inventory as oci_inventory
from .client import Cause, Podman, StoreAddress, failure_or_raise
from .host import Host
from .images import EMPTIED_LABEL, HEALTHCHECK_LABEL, PodmanImage, find
from .inventory import LABEL_KEYS, PREFIX
from .pulling import Images

FORMAT = "1"
LABEL = f"{PREFIX}snapshot"
_REPOSITORY = "localhost/dash-sandboxes-snapshot"
_TEMPORARY_REPOSITORY = "localhost/dash-sandboxes-fork"
_NAME = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
# Each commit adds one, and an overlay takes no more than 128.
_MOST_LAYERS = 100


class Snapshots:
    def __init__(self, host: Host, images: Images) -> None:
        self._host, self._images = host, images
        self._temporary: dict[str, reaper.Ticket] = {}

    async def take(
        self,
        container: str,
        spec: ContainerSpec[PodmanImage],
        name: str,
        *,
        temporary: bool,
        pause: bool,
    ) -> Snapshot:
        image = _image_name(name, temporary=temporary)
        if temporary:
            self._temporary[name] = StoreAddress.current().watch_image(image)
        elif await self.has(name):
            raise ConfigError(
                f"There is a snapshot named {name!r} already.",
                remedy="Choose another name, or delete that one first.",
            )
        changes, squash = _changes(spec, self._host), spec.image.depth >= _MOST_LAYERS
        try:
            image_id = await Podman().commit(container, image, changes, pause=pause, squash=squash)
        except BaseException as error:
            # A commit that is cancelled has time to finish. A failed one's name may be another's.
            if temporary or isinstance(error, asyncio.CancelledError):
                with contextlib.suppress(EngineError):
                    await shielded(self.delete(name))
            raise
        self._images.forget(image)
        saved = Snapshot(name=name, image=image, created=datetime.now(UTC).replace(microsecond=0))
        if not temporary:  # with the time that later listings will give
            return next((each for each in await self.all() if each.name == name), saved)
        # A fork starts at once, and asking Podman would cost it a process.
        depth = 1 if squash else spec.image.depth + 1
        self._images.remember(replace(_as_saved(spec, image, image_id), depth=depth, folders=()))
        return saved

    async def has(self, name: str) -> bool:
        is_valid = bool(_NAME.fullmatch(name))
        return is_valid and await Podman().exists("image", _image_name(name, temporary=False))

    async def all(self) -> list[Snapshot]:
        rows = await Podman().listing("image", f"{LABEL}={FORMAT}")
        found = {snapshot for row in rows for snapshot in parse(row)}
        return sorted(found, key=lambda snapshot: (snapshot.created, snapshot.name))

    async def delete(self, name: str) -> None:
        image = _image_name(name, temporary=name in self._temporary)
        if await _is_under_oci_sandbox(image):
            raise _in_use(name)
        try:
            await Podman().remove("image", [image])
        except EngineError as error:  # a temporary one keeps its ticket
            causes = failure_or_raise(error).causes
            if Cause.IMAGE_IN_USE in causes:
                raise _in_use(name) from error
            if Cause.NO_IMAGE in causes:
                self._release(name)
                raise ImageError(
                    f"There is no snapshot named {name!r}.",
                    remedy="`Sandbox.list_snapshots()` lists them.",
                ) from error
            raise
        self._images.forget(image)
        self._release(name)

    def _release(self, name: str) -> None:
        if name in self._temporary:
            self._temporary.pop(name).release()


async def _is_under_oci_sandbox(image: str) -> bool:
    used = await oci_inventory.images_in_use()
    return bool(used and (found := await find(image)) and found.id in used)


def _in_use(name: str) -> ImageError:
    return ImageError(
        f"The snapshot {name!r} is in use.", remedy="Stop the sandboxes started from it."
    )


def parse(row: Mapping[str, Any]) -> list[Snapshot]:
    """The snapshots in a row of `podman images`. An image built on one has its label only."""
    if (row.get("Labels") or {}).get(LABEL) != FORMAT:
        return []
    created = datetime.fromtimestamp(row["Created"], UTC)
    return [
        Snapshot(name=image.rpartition(":")[2], image=image, created=created)
        for image in row.get("Names") or ()
        if image.startswith(f"{_REPOSITORY}:")
    ]


def _image_name(name: str, *, temporary: bool) -> str:
    if not _NAME.fullmatch(name):
        raise ConfigError(
            f"{name!r} cannot be the name of a snapshot.",
            remedy="Use up to 128 letters, digits, dots, dashes and underscores.",
        )
    return f"{_TEMPORARY_REPOSITORY if temporary else _REPOSITORY}:{name}"


def _changes(spec: ContainerSpec[PodmanImage], host: Host) -> list[str]:
    """`podman commit` saves the container's settings, where we want the image's.

    It cannot remove a variable, so we empty those that the image lacks and list them in a label,
    and a container that we start from the snapshot leaves them out.
    """
    image = spec.image
    # From 4.9 on, changes are read as a Dockerfile. Before, only outer quotes were removed.
    as_dockerfile = host.version >= (4, 9)
    special = r'["$\\]' if as_dockerfile else "(?!)"
    # There, a stop signal is lost unless it is given, and with an empty entrypoint and command the
    # container's own are kept. Docker and Podman both take [""] for no entrypoint.
    stop_signal = image.stop_signal if as_dockerfile else ""
    entrypoint = image.entrypoint or ([""] if as_dockerfile and not image.command else [])

    def escaped(text: str) -> str:
        return re.sub(special, r"\\\g<0>", text.replace("\n", " "))

    given, emptied = _restored_variables(spec)
    return [
        f"ENTRYPOINT {json.dumps(entrypoint)}",
        f"CMD {json.dumps(image.command)}",
        f"WORKDIR {escaped(spec.working_dir)}",
        *([f"STOPSIGNAL {escaped(stop_signal)}"] if stop_signal else []),
        *(f'ENV {name}="{escaped(value)}"' for name, value in given.items()),
        *(f'LABEL {key}=""' for key in LABEL_KEYS),
        f'LABEL {EMPTIED_LABEL}="{emptied}"',
        f'LABEL {HEALTHCHECK_LABEL}="{image.healthcheck_label}"',
        f"LABEL {LABEL}={FORMAT}",
    ]


def _restored_variables(spec: ContainerSpec[PodmanImage]) -> tuple[dict[str, str], str]:
    """The values that we put back, and the list of those that the image did not have."""
    image = spec.image
    given = [name for name in (*spec.service.environment, "HOSTNAME") if _is_plain(name)]
    emptied = {*given, *image.emptied} - (image.environment.keys() - image.emptied)
    return {name: image.environment.get(name, "") for name in given}, ",".join(sorted(emptied))


def _as_saved(spec: ContainerSpec[PodmanImage], name: str, image_id: str) -> PodmanImage:
    """What Podman would say of the image that `_changes` makes, as far as a start needs it."""
    given, emptied = _restored_variables(spec)
    return replace(
        spec.image,
        id=image_id,
        names=(name,),
        environment={**spec.image.environment, **given},
        labels={**spec.image.labels, EMPTIED_LABEL: emptied},
        user=spec.user,
        working_dir=spec.working_dir,
    )


def _is_plain(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.:/@+-]+", name))
