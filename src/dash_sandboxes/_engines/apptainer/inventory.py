"""This user's Apptainer sandboxes on this machine: a link for each, and a record in its folder."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from ..._errors import EngineError, host_errors
from ..._model.inventory import ListedSandbox, Resource, by_sandbox
from ..labels import Record, labels_without_record
from . import removal
from .commands import InstanceCommands


def record_in(folder: Path) -> Record:
    return Record(folder / "sandbox.json")


def may_have_sandboxes() -> bool:
    return bool(_links())


def _links() -> list[Path]:
    with host_errors("list the Apptainer sandboxes"):
        return [path for path in removal.links().iterdir() if path.is_symlink()]


async def sandboxes() -> list[ListedSandbox]:
    return by_sandbox("apptainer", await asyncio.to_thread(_instances))


def _instances() -> list[Resource]:
    found, running = [], dict(removal.find_monitors())
    for link in _links():
        with contextlib.suppress(FileNotFoundError):  # it was removed meanwhile
            found += record_in(link).read("") or [_without_record(link)]
    return [
        dataclasses.replace(each, state="running" if each.name in running else "exited")
        for each in found
    ]


def _without_record(link: Path) -> Resource:
    created = datetime.fromtimestamp(link.lstat().st_mtime, UTC)
    labels = labels_without_record(link.name)
    return Resource(kind="container", name=link.name, labels=labels, created=created)


async def remove(sandboxes: Sequence[ListedSandbox]) -> None:
    problems = []
    for sandbox in sandboxes:
        try:
            await removal.remove(removal.links() / sandbox.name, None)
        except EngineError as error:
            problems.append(error.problem)
    if problems:
        raise EngineError("\n".join(problems))


def shell(
    sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
) -> Sequence[str]:
    commands = InstanceCommands(container.name, (removal.links() / sandbox.name).resolve())
    labels = container.labels
    return commands.shell(user or labels.get("user", ""), labels.get("workdir") or "/")
