"""What is installed, on the host and in the image."""

import importlib.metadata
import json
import os
import platform
import shutil
from pathlib import Path
from typing import Any

from ..._errors import SandboxError
from ..._library import SyncSandbox
from ..._loading.resolve import Source
from .._builtin.lua import CONTAINERFILE
from .files import save, writing_in

_PACKAGES = ("dash-sandboxes", "inspect-ai", "pydantic", "nemo-evaluator", "ms-enclave", "harbor")
_HOST_PROGRAMS = ("podman", "apptainer", "srun")
_IMAGE_PROGRAMS = {
    "lua5.4": "-v",
    "lua5.3": "-v",
    "lua": "-v",
    "bash": "--version",
    "python3": "--version",
    "node": "--version",
    "gcc": "--version",
    "git": "--version",
}


def build_sdk_inventory(
    out_dir: str | os.PathLike[str], *, config: Source = None
) -> dict[str, Any]:
    """List what the host and the image have installed, write it as JSON, and return it.

    `host` has `platform`, `python`, the versions of `packages` and the paths of `programs`. `image`
    has the version lines of its `programs`.

    Whatever is not installed has None. If the image cannot be started, `image` has an `error`.

    Args:
        out_dir: Where `sdk_inventory.json` goes. Its path is the inventory's `json_path`.
        config: What `Sandbox` takes. By default `DASH_SANDBOXES_IMAGE`, or else `CONTAINERFILE`.
    """
    # A sandbox of its own, so that a report's ledger holds all that was done in the core's.
    box = SyncSandbox(or_default_image(config))
    path = Path(out_dir).resolve() / "sdk_inventory.json"
    with writing_in(path.parent):  # a bad folder is refused before a build that may take minutes
        pass
    inventory = {
        "host": {
            "platform": platform.platform(),
            "python": platform.python_version(),
            "packages": {name: _package_version(name) for name in _PACKAGES},
            "programs": {name: shutil.which(name) for name in _HOST_PROGRAMS},
        },
        "image": _look_into_image(box),
        "json_path": str(path),
    }
    save(path, json.dumps(inventory, indent=2))
    return inventory


def or_default_image(config: Source) -> Source:
    is_named = config is not None or os.environ.get("DASH_SANDBOXES_IMAGE")
    return config if is_named else CONTAINERFILE


def _package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _look_into_image(box: SyncSandbox) -> dict[str, Any]:
    try:
        with box:
            return {"programs": {name: _version(box, name) for name in _IMAGE_PROGRAMS}}
    except SandboxError as error:
        return {"programs": {}, "error": str(error)}


def _version(box: SyncSandbox, name: str) -> str | None:
    try:
        done = box.exec([name, _IMAGE_PROGRAMS[name]], timeout=30, truncate=True)
    except OSError:
        return None
    return (done.stdout or done.stderr).partition("\n")[0][:200] if done.success else None
