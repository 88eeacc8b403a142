"""This user's Apptainer sandboxes on this machine: a link for each, and a record in its folder."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from ..._errors import EngineError, NotRunningError
from ..._model.inventory import ListedSandbox, Resource, by_sandbox
from ..._runtime.reaper.tickets import is_our_folder
from ..labels import Record, labels_without_record
from . import removal
from .commands import InstanceCommands


def record_in(folder: Path) -> Record:
    return Record(folder / "sandbox.json")


def may_have_sandboxes() -> bool:
    return bool(_folders())


def _folders() -> dict[str, Path]:
    """By sandbox."""
    found = {}
    for link in removal.links().iterdir():
        with contextlib.suppress(FileNotFoundError):  # it was removed meanwhile
            if link.is_symlink():
                found[link.name] = link.readlink()
    # Someone may have deleted the links. A folder with no instance here may be another machine's.
    running = dict(removal.find_monitors())
    if unlinked := {name for name in running if not any(map(name.startswith, found))}:
        for folder in filter(is_our_folder, removal.scratch_root().glob("dash-sandboxes-*")):
            listed = record_in(folder).read("")
            found |= {each.labels["project"]: folder for each in listed if each.name in unlinked}
    return found


async def sandboxes() -> list[ListedSandbox]:
    return by_sandbox("apptainer", await asyncio.to_thread(_instances))


def _instances() -> list[Resource]:
    found, running = [], dict(removal.find_monitors())
    for name, folder in _folders().items():
        with contextlib.suppress(FileNotFoundError):  # it was removed meanwhile
            for each in record_in(folder).read("") or [_without_record(name)]:
                found.append(replace(each, state="running" if each.name in running else "exited"))
    return found


def _without_record(name: str) -> Resource:
    created = datetime.fromtimestamp((removal.links() / name).lstat().st_mtime, UTC)
    labels = labels_without_record(name)
    return Resource(kind="container", name=name, labels=labels, created=created)


async def remove(sandboxes: Sequence[ListedSandbox]) -> None:
    problems, folders = [], await asyncio.to_thread(_folders)
    for sandbox in sandboxes:
        try:
            if folder := folders.get(sandbox.name):  # or another process has removed it
                await removal.remove(removal.links() / sandbox.name, folder)
        except EngineError as error:
            problems.append(error.problem)
    if problems:
        raise EngineError("\n".join(problems))


def shell(
    sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
) -> Sequence[str]:
    if not (folder := _folders().get(sandbox.name)):
        raise NotRunningError(f"{sandbox.name} has been removed.")
    folder = removal.folder_of(container.name, sandbox.name, folder)
    commands, labels = InstanceCommands(container.name, folder), container.labels
    return commands.shell(user or labels.get("user", ""), labels.get("workdir") or "/")
