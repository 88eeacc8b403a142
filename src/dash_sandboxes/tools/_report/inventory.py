"""What is installed, on the host and in the image."""

from __future__ import annotations

import importlib.metadata
import platform
import shutil
from typing import Any

from ..._errors import SandboxError
from ..._library import SyncSandbox
from ..._loading.resolve import Source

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


def take_inventory(config: Source) -> dict[str, Any]:
    """Whatever is not installed has None."""
    return {
        "host": {
            "platform": platform.platform(),
            "python": platform.python_version(),
            "packages": {name: _package_version(name) for name in _PACKAGES},
            "programs": {name: shutil.which(name) for name in _HOST_PROGRAMS},
        },
        "image": _look_into_image(config),
    }


def _package_version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return None


def _look_into_image(config: Source) -> dict[str, Any]:
    # In a sandbox of its own, so that the ledger holds all that was done in the core's.
    try:
        with SyncSandbox(config) as box:
            return {"programs": {name: _version(box, name) for name in _IMAGE_PROGRAMS}}
    except SandboxError as error:
        return {"programs": {}, "error": str(error)}


def _version(box: SyncSandbox, name: str) -> str | None:
    try:
        done = box.exec([name, _IMAGE_PROGRAMS[name]], timeout=30, truncate=True)
    except OSError:
        return None
    return (done.stdout or done.stderr).partition("\n")[0][:200] if done.success else None
