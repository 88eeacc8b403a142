"""An image in Podman's store, and how a name finds it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from ..._model import image_names
from ..._model.images import Image
from ..._model.linux import image_architecture
from ..host_files import key_of
from .client import Podman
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
    parent: str = ""
    size: int = 0
    # The digests of its layers, and whether each entry of its history made one. The first first.
    layers: tuple[str, ...] = ()
    made_layers: tuple[bool, ...] = ()
    # Of its layers, the top one first. Only the overlay driver names them.
    folders: tuple[str, ...] = ()

    @classmethod
    def parse(cls, inspected: Mapping[str, Any]) -> Self:
        config = inspected.get("Config") or {}
        labels = config.get("Labels") or {}
        check = inspected.get("Healthcheck") or _from_label(labels.get(HEALTHCHECK_LABEL, ""))
        stored = (inspected.get("GraphDriver") or {}).get("Data") or {}
        folders = (stored.get("UpperDir"), *stored.get("LowerDir", "").split(":"))
        layers = tuple((inspected.get("RootFS") or {}).get("Layers") or ())
        return cls.from_config(
            {**config, "Healthcheck": check},
            id=inspected["Id"],
            digest=f"sha256:{inspected['Id'].removeprefix('sha256:')}",
            names=(*(inspected.get("RepoTags") or ()), *(inspected.get("RepoDigests") or ())),
            architecture=inspected.get("Architecture") or "",
            labels=labels,
            healthcheck_label=json.dumps(check).encode().hex() if check else "",
            depth=len(layers),
            parent=inspected.get("Parent") or "",
            size=inspected.get("Size") or 0,
            layers=layers,
            made_layers=tuple(
                not each.get("empty_layer") for each in inspected.get("History") or ()
            ),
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


IMPORTED = "localhost/dash-sandboxes-imported:"


def imported_as(what: str) -> str:
    """The name that an import gives besides any other, since none can be given a digest."""
    return IMPORTED + what.replace(":", "-")


def imported_build_name(fingerprint: str) -> str:
    return imported_as(f"build-{fingerprint}")


def imported_name(name: str) -> str:
    """For a full name, which may be pinned."""
    digest = name.rpartition("@")[2]
    return imported_as(digest if image_names.is_pinned(name) else key_of(name))


async def find(reference: str, platform: str | None = None) -> PodmanImage | None:
    """The image in the store that Docker would take for this name."""
    names = image_names.spellings(reference)
    if image_names.is_pinned(reference):
        names.append(imported_name(names[-1]))
    return await first_of(names, platform)


async def first_of(names: Sequence[str], platform: str | None = None) -> PodmanImage | None:
    found = await Podman().inspect_images(names)
    return next((image for image in map(PodmanImage.parse, found) if image.suits(platform)), None)
