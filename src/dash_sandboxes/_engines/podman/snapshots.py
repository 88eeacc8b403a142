"""Snapshots: images committed from containers, with nothing of ours left in their settings."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from ..._errors import ConfigError, ImageError
from ..._runtime import reaper
from .. import Snapshot
from . import resources
from .client import commands as cli
from .images import EMPTIED_LABEL, HEALTHCHECK_LABEL, Image, Images

if TYPE_CHECKING:
    from .container import PodmanContainer

FORMAT = "1"
LABEL = f"{resources.PREFIX}snapshot"
_REPOSITORY = "localhost/dash-sandboxes-snapshot"
_TEMPORARY_REPOSITORY = "localhost/dash-sandboxes-fork"


class Snapshots:
    def __init__(self, images: Images) -> None:
        self._images = images
        self._temporary: dict[str, reaper.Ticket] = {}

    async def take(self, container: PodmanContainer, name: str, *, temporary: bool) -> Snapshot:
        image = _image_name(name, temporary=temporary)
        if temporary:
            self._temporary[name] = resources.watch_image(cli.store(), image)
        elif (await cli.run("image", "exists", image, check=False)).ok:
            raise ConfigError(
                f"There is a snapshot named {name!r} already.",
                remedy="Choose another name, or delete that one first.",
            )
        # Paused, the files are those of one moment. That needs a cgroup.
        can_pause = bool(container.host.controllers)
        ticket = resources.watch(cli.store())
        try:
            committed = await cli.run(
                "commit",
                "--quiet",
                # Docker's format also records the container's settings, values and all.
                "--format=oci",
                f"--pause={str(can_pause).lower()}",
                *(f"--change={change}" for change in _changes(container)),
                container.name,
                image,
                timeout=None,
            )
        finally:
            ticket.release()
        self._images.forget(image)
        if temporary:  # a fork starts at once, and asking Podman would cost it a process
            self._images.remember(_as_saved(container, image, committed.stdout.strip()))
        return Snapshot(name=name, image=image, created=datetime.now(UTC).replace(microsecond=0))

    async def all(self) -> list[Snapshot]:
        rows = await cli.query("images", f"--filter=label={LABEL}={FORMAT}", "--format=json")
        found = {snapshot for row in rows or () for snapshot in parse(row)}
        return sorted(found, key=lambda snapshot: (snapshot.created, snapshot.name))

    async def delete(self, name: str) -> None:
        image = _image_name(name, temporary=name in self._temporary)
        result = await cli.run("rmi", image, check=False)
        if not result.ok and "in use" in result.stderr:
            raise ImageError(
                f"The snapshot {name!r} is in use.", remedy="Stop the sandboxes started from it."
            )
        if not result.ok and "not known" in result.stderr:
            raise ImageError(
                f"There is no snapshot named {name!r}.",
                remedy="`Sandbox.list_snapshots()` lists them.",
            )
        if not result.ok:
            raise cli.failure(["rmi"], result)
        self._images.forget(image)
        if name in self._temporary:
            self._temporary.pop(name).release()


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
    if not re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII):
        raise ConfigError(
            f"{name!r} cannot be the name of a snapshot.",
            remedy="Use up to 128 letters, digits, dots, dashes and underscores.",
        )
    return f"{_TEMPORARY_REPOSITORY if temporary else _REPOSITORY}:{name}"


def _changes(container: PodmanContainer) -> list[str]:
    """`podman commit` saves the container's settings, where we want the image's.

    It cannot remove a variable, so we empty those that the image lacks and list them in a label,
    and a container that we start from the snapshot leaves them out.
    """
    image = container.image
    # From 4.9 on, changes are read as a Dockerfile. Before, only outer quotes were removed.
    special = r'["$\\]' if container.host.version >= (4, 9) else "(?!)"

    def escaped(text: str) -> str:
        return re.sub(special, r"\\\g<0>", text.replace("\n", " "))

    given, emptied = _restored_variables(container)
    return [
        f"ENTRYPOINT {json.dumps(image.entrypoint)}",
        f"CMD {json.dumps(image.command)}",
        f"WORKDIR {escaped(container.working_dir)}",
        *(f'ENV {name}="{escaped(value)}"' for name, value in given.items()),
        *(f'LABEL {key}=""' for key in resources.LABEL_KEYS),
        f'LABEL {EMPTIED_LABEL}="{emptied}"',
        f'LABEL {HEALTHCHECK_LABEL}="{image.healthcheck_label}"',
        f"LABEL {LABEL}={FORMAT}",
    ]


def _restored_variables(container: PodmanContainer) -> tuple[dict[str, str], str]:
    """The values that we put back, and the list of those that the image did not have."""
    image = container.image
    given = [name for name in (*container.service.environment, "HOSTNAME") if _is_plain(name)]
    emptied = {*given, *image.emptied} - (image.environment.keys() - image.emptied)
    return {name: image.environment.get(name, "") for name in given}, ",".join(sorted(emptied))


def _as_saved(container: PodmanContainer, name: str, image_id: str) -> Image:
    """What Podman would say of the image that `_changes` makes, as far as a start needs it."""
    given, emptied = _restored_variables(container)
    return replace(
        container.image,
        id=image_id,
        names=(name,),
        environment={**container.image.environment, **given},
        labels={**container.image.labels, EMPTIED_LABEL: emptied},
        user=container.user,
        working_dir=container.working_dir,
    )


def _is_plain(name: str) -> bool:
    return bool(re.fullmatch(r"[\w.:/@+-]+", name))
