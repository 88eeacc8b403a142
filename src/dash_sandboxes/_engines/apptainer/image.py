"""An unpacked image, and the settings that came with it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..._errors import ImageError
from ..._model.images import Image
from .subordinate_ids import subordinate_ids

FORMAT = 1
_RECORD = "dash-sandboxes-image.json"
# An image folder, or a SIF built from a recipe, has only a script that stands for its command.
_NO_SETTINGS = {"Cmd": ["/.singularity.d/runscript"]}


@dataclass(frozen=True, kw_only=True)
class UnpackedImage(Image):
    """Its `id` is the `image` by which a machine that shares our files gets this very one."""

    rootfs: Path
    # Why files that belong to other users in the image belong to root here, if they do.
    owners_lost: str | None = None

    @classmethod
    def from_folder(cls, rootfs: Path) -> Self:
        return cls.from_config(_NO_SETTINGS, id=str(rootfs), rootfs=rootfs)

    @classmethod
    def from_entry(cls, entry: Path) -> Self | None:
        """What `write_record` left in this folder, if it is an entry of the cache."""
        try:
            record = json.loads((entry / _RECORD).read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except ValueError:
            record = {}
        if record.get("format") != FORMAT:
            raise ImageError(
                f"{entry} is damaged, or was made by a later version of dash-sandboxes.",
                remedy="Delete it, and the image is converted again.",
            )
        if record["owners_lost"] is None and record["ids"] != repr(subordinate_ids()):
            raise ImageError(
                f"{entry} was made with other subordinate ids than this account has here.",
                remedy="Give the account the same /etc/subuid and /etc/subgid on every node.",
            )
        settings = _NO_SETTINGS if record["settings"] is None else record["settings"]
        return cls.from_config(
            settings,
            id=str(entry),
            rootfs=entry / "rootfs",
            owners_lost=record["owners_lost"],
            architecture=record.get("architecture", ""),
            digest=record.get("digest", ""),
        )

    def has_folder(self, path: str) -> bool:
        """False behind a link too, since the host would resolve it against its own root."""
        folder = self.rootfs.resolve() / path.lstrip("/")
        try:
            return folder.resolve() == folder and folder.is_dir()
        except (OSError, RuntimeError):
            return False


def write_record(
    entry: Path,
    settings: Mapping[str, Any] | None,
    owners_lost: str | None,
    architecture: str = "",
    digest: str = "",
) -> None:
    record = {"format": FORMAT, "settings": settings, "owners_lost": owners_lost}
    record |= {"ids": repr(subordinate_ids()), "architecture": architecture, "digest": digest}
    (entry / _RECORD).write_text(json.dumps(record))
