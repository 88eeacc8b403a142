"""An unpacked image, and the settings that came with it."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import ImageError
from ..._model.images import healthcheck_of, variables_of
from ..._model.project import Healthcheck, Service
from .subordinate_ids import subordinate_ids

FORMAT = 1
_RECORD = "dash-sandboxes-image.json"
_RUNSCRIPT = "/.singularity.d/runscript"


@dataclass(frozen=True, kw_only=True)
class Image:
    rootfs: Path
    # The `config` object of an OCI image. An image folder, or a SIF built from a recipe, has none.
    settings: Mapping[str, Any] | None = None
    # Why files that belong to other users in the image belong to root here, if they do.
    owners_lost: str | None = None
    in_cache: bool = False

    @classmethod
    def from_entry(cls, entry: Path) -> Image | None:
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
        return cls(
            rootfs=entry / "rootfs",
            settings=record["settings"],
            owners_lost=record["owners_lost"],
            in_cache=True,
        )

    @property
    def location(self) -> Path:
        """The `image` by which a machine that shares our files gets this very image."""
        return self.rootfs.parent if self.in_cache else self.rootfs

    def _setting(self, name: str) -> Any:
        return (self.settings or {}).get(name)

    def user_of(self, service: Service) -> str:
        return service.user or self._setting("User") or ""

    def working_dir_of(self, service: Service) -> str:
        return service.working_dir or self._setting("WorkingDir") or service.fallback_working_dir

    def command_of(self, service: Service) -> list[str]:
        """The main process, by Docker's rules; empty if there is none."""
        command = ("tail", "-f", "/dev/null") if service.idle else service.command
        if service.entrypoint is not None:
            entrypoint = list(service.entrypoint)
        elif self.settings is None:
            # The script stands for both the entrypoint and the command.
            entrypoint = [_RUNSCRIPT] if command is None else []
        else:
            entrypoint = self._setting("Entrypoint") or []
            command = self._setting("Cmd") if command is None else command
        return [] if service.idle and not entrypoint else [*entrypoint, *(command or ())]

    @property
    def has_entrypoint(self) -> bool:
        return bool(self._setting("Entrypoint"))

    @property
    def variables(self) -> dict[str, str]:
        return variables_of(self.settings or {})

    @property
    def healthcheck(self) -> Healthcheck | None:
        return healthcheck_of(self._setting("Healthcheck") or {})

    def has_folder(self, path: str) -> bool:
        """False behind a link too, since the host would resolve it against its own root."""
        folder = self.rootfs.resolve() / path.lstrip("/")
        try:
            return folder.resolve() == folder and folder.is_dir()
        except (OSError, RuntimeError):
            return False


def write_record(entry: Path, settings: Mapping[str, Any] | None, owners_lost: str | None) -> None:
    record = {"format": FORMAT, "settings": settings, "owners_lost": owners_lost}
    (entry / _RECORD).write_text(json.dumps(record | {"ids": repr(subordinate_ids())}))
