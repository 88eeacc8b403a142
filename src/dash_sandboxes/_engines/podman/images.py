"""Finds, pulls and remembers images."""

import asyncio
import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._errors import EngineError, ImageError
from ..._model.engine import Progress
from ..._model.images import Image
from ..._model.linux import image_architecture
from ..._runtime.once import Once
from . import image_names
from .client import Cause, Failure, Podman, failure_or_raise
from .host import Host
from .inventory import PREFIX

EMPTIED_LABEL = f"{PREFIX}snapshot.emptied"
# The OCI format of a snapshot has no place for a health check. Hexadecimal needs no quoting.
HEALTHCHECK_LABEL = f"{PREFIX}snapshot.healthcheck"


@dataclass(frozen=True, kw_only=True)
class PodmanImage(Image):
    names: tuple[str, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    healthcheck_label: str = ""
    depth: int = 0
    # Of its layers, the top one first. Only the overlay driver names them.
    folders: tuple[str, ...] = ()

    @classmethod
    def parse(cls, inspected: Mapping[str, Any]) -> Self:
        config = inspected.get("Config") or {}
        labels = config.get("Labels") or {}
        check = inspected.get("Healthcheck") or _from_label(labels.get(HEALTHCHECK_LABEL, ""))
        stored = (inspected.get("GraphDriver") or {}).get("Data") or {}
        folders = (stored.get("UpperDir"), *stored.get("LowerDir", "").split(":"))
        return cls.from_config(
            {**config, "Healthcheck": check},
            id=inspected["Id"],
            names=(*(inspected.get("RepoTags") or ()), *(inspected.get("RepoDigests") or ())),
            architecture=inspected.get("Architecture") or "",
            labels=labels,
            healthcheck_label=json.dumps(check).encode().hex() if check else "",
            depth=len((inspected.get("RootFS") or {}).get("Layers") or ()),
            folders=tuple(filter(None, folders)),
        )

    @property
    def emptied(self) -> set[str]:
        """The variables that a snapshot holds only because it could not drop them."""
        listed = self.labels.get(EMPTIED_LABEL, "").split(",")
        return {name for name in listed if self.environment.get(name) == ""}

    def suits(self, platform: str | None) -> bool:
        return image_architecture(platform or "") in ("", self.architecture)


def _from_label(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(bytes.fromhex(text)))
    except (TypeError, ValueError):
        return {}


async def find(reference: str, platform: str | None = None) -> PodmanImage | None:
    """The image in the store that Docker would take for this name."""
    found = await Podman().inspect_images(image_names.spellings(reference))
    return next((image for image in map(PodmanImage.parse, found) if image.suits(platform)), None)


class Images:
    """One store's images, each pulled once, and looked up again only when the store has changed."""

    def __init__(self, host: Host) -> None:
        self._found: Once[PodmanImage] = Once()
        self._pulled: Once[PodmanImage] = Once()
        store = host.info.get("store", {})
        index = f"{store.get('graphRoot')}/{store.get('graphDriverName')}-images/images.json"
        self._index = None if host.remote else Path(index)
        self._index_time = 0

    async def get(
        self, reference: str, platform: str | None, policy: str, progress: Progress
    ) -> PodmanImage:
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

    def remember(self, image: PodmanImage) -> None:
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


async def _obtain(
    reference: str, platform: str | None, policy: str, progress: Progress
) -> PodmanImage:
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
    for pause in (1, 5, None):
        try:
            return await Podman().pull(name, platform, progress)
        except EngineError as error:
            failure = failure_or_raise(error)
            if pause is None or Cause.NETWORK_FAULT not in failure.causes:
                raise _pull_error(name, failure) from error
        await asyncio.sleep(pause)


def _pull_error(name: str, failure: Failure) -> ImageError:
    if Cause.NO_SUBORDINATE_IDS in failure.causes:
        remedy = "This account lacks subordinate ids; `dash-sandboxes doctor` gives the fix."
    else:
        remedy = (
            "Check the name, the network and `podman login`. For a machine with no registry, "
            "bring the image with `podman save` and `podman load`."
        )
    return ImageError(f"Could not pull {name}: {failure.reason}", remedy=remedy)
