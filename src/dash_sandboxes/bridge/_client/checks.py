"""`doctor` for the bridge: ping the server of each binding. No container is touched."""

import asyncio
import os
from pathlib import Path

from ..._errors import SandboxError
from ..._model.checks import Check
from .._protocol.binding import DIR_VARIABLE, binding_folder, read_binding
from .connection import Client


async def run_checks() -> list[Check]:
    if not os.environ.get(DIR_VARIABLE, "").strip():
        fix = f"Set {DIR_VARIABLE} to the folder where the harness publishes its bindings."
        return [Check("bindings", "fail", f"{DIR_VARIABLE} is not set.", fix)]
    folder = binding_folder(None)
    try:
        paths = sorted(path for path in folder.iterdir() if path.suffix == ".json")
    except OSError as error:
        fix = f"Point {DIR_VARIABLE} at the folder where the harness publishes its bindings."
        return [Check("bindings", "fail", f"Cannot list {folder}: {error.strerror}.", fix)]
    if not paths:
        fix = "Start the harness, or `dash-sandboxes bridge`."
        return [Check("bindings", "warn", f"{folder} holds no binding yet.", fix)]
    found = Check("bindings", "ok", f"{len(paths)} in {folder}")
    return [found, *await asyncio.gather(*map(_check, paths))]


async def _check(path: Path) -> Check:
    name = f"binding {path.stem}"
    try:
        binding = read_binding(path)
        await Client(binding).ping()
    except SandboxError as error:
        return Check.failed(name, error)
    return Check(name, "ok", f"answers on {binding.socket}")
