"""This user's `oci` sandboxes on this machine."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ..._errors import EngineError, NotRunningError
from ..._model.inventory import ListedSandbox, Resource, by_sandbox
from ..._runtime import reaper
from ..._runtime.processes import run_process
from ..podman.client.launcher import launcher_of
from ..worker.launcher import Launcher
from .folders import first_pid, record_in, sandbox_folders

DOCTOR = "Run `dash-sandboxes doctor --provider oci` to check this host."


def _as_root(launcher: Launcher, module: str, *arguments: str | Path) -> tuple[str, ...]:
    program = (sys.executable, "-P", "-m", f"{__package__}.{module}")
    return (*launcher.prefix, *program, *map(str, arguments))


def watch(launcher: Launcher, home: Path) -> reaper.Ticket:
    """While one is out, our death removes all this run's sandboxes that are not kept."""
    command = _as_root(launcher, "removal", "--run", home, reaper.run_id())
    return reaper.run_command(command, dict(launcher.env))


def may_have_sandboxes() -> bool:
    return bool(sandbox_folders())


async def sandboxes() -> list[ListedSandbox]:
    return by_sandbox("oci", await asyncio.to_thread(containers))


def containers() -> list[Resource]:
    found = []
    for folder in sandbox_folders():
        with contextlib.suppress(FileNotFoundError):  # it was removed meanwhile
            for each in record_in(folder).read("") or [_without_record(folder)]:
                container_id = each.labels.get("id", "")
                state = "running" if container_id and first_pid(folder / container_id) else "exited"
                found.append(replace(each, id=container_id, state=state))
    return found


async def images_in_use() -> set[str]:
    """Their ids. Podman knows nothing of these containers."""
    return {each.labels.get("image", "") for each in await asyncio.to_thread(containers)}


def _without_record(folder: Path) -> Resource:
    """Nothing has been started in it."""
    name, _, run = folder.name.rpartition("@")
    created = datetime.fromtimestamp(folder.stat().st_mtime, UTC)
    return Resource(kind="volume", name=name, labels={"project": name, "run": run}, created=created)


def _folders_of(names: set[str]) -> list[Path]:
    return [each for each in sandbox_folders() if each.name.rpartition("@")[0] in names]


async def remove(sandboxes: Sequence[ListedSandbox]) -> None:
    if folders := _folders_of({each.name for each in sandboxes}):
        launcher = launcher_of(os.geteuid() != 0)
        done = await run_process(*_as_root(launcher, "removal", *folders), env=launcher.environment)
        if not done.ok:
            raise EngineError(done.error_text)


def shell(
    sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
) -> Sequence[str]:
    if not (folders := _folders_of({sandbox.name})):
        raise NotRunningError(f"{sandbox.name} has been removed.")
    return entry_to(
        launcher_of(os.geteuid() != 0), folders[0] / container.id, user, terminal=terminal
    )


def entry_to(
    launcher: Launcher, container: Path, user: str | None, *, terminal: bool
) -> tuple[str, ...]:
    return _as_root(launcher, "entering", container, user or "", *["terminal"] * terminal)
