"""Where Podman finds the user's and the system's settings. We only read them."""

import contextlib
import os
import tomllib
from pathlib import Path
from typing import Any

from ..._errors import EngineError

OVERRIDE = "CONTAINERS_CONF_OVERRIDE"
_SYSTEM_FOLDERS = (Path("/usr/share/containers"), Path("/etc/containers"))


def all_files() -> list[Path]:
    """Every file that may hold settings of the user's, or of the system's."""
    named = ("CONTAINERS_CONF", OVERRIDE, "CONTAINERS_STORAGE_CONF")
    found = [Path(os.environ[name]) for name in named if os.environ.get(name)]
    for folder in (*_SYSTEM_FOLDERS, _user_folder()):
        for pattern in ("*.conf", "containers*.d/**/*.conf", "podman-connections.json"):
            with contextlib.suppress(OSError):
                found += sorted(folder.glob(pattern))
    return found


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "containers"


def read_before_4_5(rootless: bool) -> list[Path]:
    """What Podman before 4.5 reads, in order. Naming a file makes it read no other."""
    if named := os.environ.get("CONTAINERS_CONF"):
        return [Path(named)]
    found = [_SYSTEM_FOLDERS[0] / "containers.conf"]
    for folder in [_SYSTEM_FOLDERS[1], *([_user_folder()] if rootless else [])]:
        found += [folder / "containers.conf", *sorted(folder.glob("containers.conf.d/*.conf"))]
    return [path for path in found if os.access(path, os.R_OK)]


def load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise EngineError(
            f"Cannot read Podman's settings in {path}: {error}", remedy="Correct that file."
        ) from error
