"""Finds, pulls and remembers images."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._errors import ImageError
from ..._model.images import healthcheck_of, variables_of
from ..._model.project import Healthcheck
from ..._runtime.once import Once
from .. import Progress
from . import image_names, resources
from .client import commands as cli
from .client import in_flight
from .host import Host

EMPTIED_LABEL = f"{resources.PREFIX}snapshot.emptied"
# The OCI format of a snapshot has no place for a health check. Hexadecimal needs no quoting.
HEALTHCHECK_LABEL = f"{resources.PREFIX}snapshot.healthcheck"

_ARCHITECTURES = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64", "i386": "386"}
# Failures of the way to a registry, as opposed to its answer.
_PASSING_FAULTS = ("unexpected EOF", "connection reset", "TLS handshake timeout", "HTTP status: 5")


@dataclass(frozen=True, kw_only=True)
class Image:
    id: str
    names: tuple[str, ...] = ()
    architecture: str = ""
    entrypoint: tuple[str, ...] = ()
    command: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    labels: Mapping[str, str] = field(default_factory=dict)
    user: str = ""
    working_dir: str = ""
    healthcheck: Healthcheck | None = None
    healthcheck_label: str = ""

    @classmethod
    def parse(cls, inspected: Mapping[str, Any]) -> Image:
        config = inspected.get("Config") or {}
        labels = config.get("Labels") or {}
        check = inspected.get("Healthcheck") or _from_label(labels.get(HEALTHCHECK_LABEL, ""))
        return cls(
            id=inspected["Id"],
            names=(*(inspected.get("RepoTags") or ()), *(inspected.get("RepoDigests") or ())),
            architecture=inspected.get("Architecture") or "",
            entrypoint=tuple(config.get("Entrypoint") or ()),
            command=tuple(config.get("Cmd") or ()),
            environment=variables_of(config),
            labels=labels,
            user=config.get("User") or "",
            working_dir=config.get("WorkingDir") or "",
            healthcheck=healthcheck_of(check),
            healthcheck_label=json.dumps(check).encode().hex() if check else "",
        )

    @property
    def emptied(self) -> set[str]:
        """The variables that a snapshot holds only because it could not drop them."""
        listed = self.labels.get(EMPTIED_LABEL, "").split(",")
        return {name for name in listed if self.environment.get(name) == ""}

    def suits(self, platform: str | None) -> bool:
        wanted = (platform or "").removeprefix("linux").strip("/").partition("/")[0]
        return _ARCHITECTURES.get(wanted, wanted) in ("", self.architecture)


def _from_label(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(bytes.fromhex(text)))
    except (TypeError, ValueError):
        return {}


async def find(reference: str, platform: str | None = None) -> Image | None:
    """The image in the store that Docker would take for this name."""
    args = ("image", "inspect", *image_names.spellings(reference))
    result = await cli.run(*args, check=False, repeatable=True)
    # It lists those that it found, in the order given, and complains of the others.
    found = cli.parse(result) if result.stdout.strip() else []
    if not found and not any(words in result.stderr for words in ("not known", "no such")):
        raise cli.failure(args, result)
    return next((image for image in map(Image.parse, found) if image.suits(platform)), None)


class Images:
    """One store's images, each pulled once, and looked up again only when the store has changed."""

    def __init__(self, host: Host) -> None:
        self._found: Once[Image] = Once()
        self._pulled: Once[Image] = Once()
        store = host.info.get("store", {})
        index = f"{store.get('graphRoot')}/{store.get('graphDriverName')}-images/images.json"
        self._index = None if host.remote else Path(index)
        self._index_time = 0

    async def get(
        self, reference: str, platform: str | None, policy: str, progress: Progress
    ) -> Image:
        """`policy` is "missing", "always" or "never"."""
        self._notice_changes()
        key = (image_names.spellings(reference)[0], platform, policy)
        known = self._pulled if policy == "always" else self._found
        return await known.get(key, lambda: _obtain(reference, platform, policy, progress))

    def _notice_changes(self) -> None:
        """Someone may have given a name to another image, as a user in a notebook does."""
        with contextlib.suppress(OSError):
            if self._index and (now := self._index.stat().st_mtime_ns) != self._index_time:
                self._index_time = now
                self._found.results.clear()

    def remember(self, image: Image) -> None:
        """We have just made this image, and know what it holds."""
        self._notice_changes()
        self._found.results[image_names.spellings(image.names[0])[0], None, "never"] = image

    def forget(self, reference: str) -> None:
        """We have given this name to another image, or found that this id is gone."""
        name = image_names.spellings(reference)[0]
        for known in (self._found.results, self._pulled.results):
            for key, image in list(known.items()):
                if name in (image.id, *image.names) or (isinstance(key, tuple) and key[0] == name):
                    del known[key]


async def _obtain(reference: str, platform: str | None, policy: str, progress: Progress) -> Image:
    name = image_names.spellings(reference)[-1]
    # No registry holds these, and podman would try port 443 of this host for the first kind.
    only_local = name.startswith("localhost/") or image_names.is_id(name)
    if policy != "always" or only_local:
        if image := await find(reference, platform):
            return image
        if policy == "never" or only_local:
            raise ImageError(
                f"The image {reference}{f' for {platform}' if platform else ''} is not in "
                "Podman's store, and is not one to pull.",
                remedy="Build or load it; `podman images` lists what is there. Podman does not "
                "see Docker's images: copy one with `docker save NAME | podman load`.",
            )
    await _pull(name, platform, progress)
    image = await find(name, platform)
    if image is None:
        raise ImageError(
            f"The registry has no {platform or 'usable'} version of {name}.",
            remedy="Change the service's `platform`, or its image.",
        )
    return image


async def _pull(name: str, platform: str | None, progress: Progress) -> None:
    progress(f"Pulling {name}")
    flags = [f"--platform={platform}"] if platform else []
    for pause in (1, 5, None):
        job = in_flight.LongCommand(cli.output)
        result = await cli.follow(job, "pull", *flags, name, on_line=progress)
        if result.ok:
            return
        if pause is None or not any(fault in result.complaint for fault in _PASSING_FAULTS):
            break
        await asyncio.sleep(pause)
    if "subuid" in result.complaint or "insufficient UIDs" in result.complaint:
        remedy = "This account lacks subordinate ids; `dash-sandboxes doctor` gives the fix."
    else:
        remedy = (
            "Check the name, the network and `podman login`. For a machine with no registry, "
            "bring the image with `podman save` and `podman load`."
        )
    raise ImageError(f"Could not pull {name}: {result.complaint}", remedy=remedy)
