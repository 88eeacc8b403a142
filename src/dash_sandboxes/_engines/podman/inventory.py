"""Our containers, networks and volumes: how they are labelled and found.

A resource is ours only if it has our labels and its name is the project's name, alone or followed
by "-" or "_", and for a container by exactly its service. Labels alone prove nothing, because
`podman commit` copies them into the image, and `podman container clone` to NAME-clone.
"""

from __future__ import annotations

import asyncio
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from ..._errors import EngineError
from ..._runtime import reaper
from ..._runtime.reaper.owner import Liveness, liveness
from .. import Identity
from .client.in_flight import Run

LABEL_FORMAT = "1"
PREFIX = "dash-sandboxes."
# A snapshot blanks these.
LABEL_KEYS = tuple(
    PREFIX + key
    for keys in (
        ("format", "project", "run", "task", "sample", "epoch", "keep"),
        ("service", "default", "workdir"),  # empty except on containers
    )
    for key in keys
)

Kind = Literal["container", "network", "volume"]

_PROJECT_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
KEEP_SUFFIX = "_.keep"
_ATTEMPTS = 4


@dataclass(frozen=True, kw_only=True)
class Resource:
    kind: Kind
    name: str
    labels: Mapping[str, str]  # ours, without the prefix
    created: datetime
    id: str = ""
    state: str = ""


@dataclass(frozen=True)
class Group:
    """What exists of one project."""

    name: str
    resources: tuple[Resource, ...]

    def label(self, key: str) -> str:
        return next(filter(None, (each.labels.get(key) for each in self.resources)), "")

    def of_kind(self, kind: Kind) -> list[Resource]:
        return [each for each in self.resources if each.kind == kind]

    def names(self, kind: Kind) -> list[str]:
        return [each.name for each in self.of_kind(kind)]

    @property
    def kept(self) -> bool:
        return bool(self.label("keep"))

    @property
    def owner(self) -> Liveness:
        return liveness(self.label("run"))

    @property
    def in_use(self) -> bool:
        """Its run may be alive, and has not handed it over with `keep`."""
        return self.owner != "dead" and self.name + KEEP_SUFFIX not in self.names("volume")

    @property
    def created(self) -> datetime:
        return min(each.created for each in self.resources)

    def container(self, name: str) -> Resource | None:
        """The container with this name, or with this id in its short or long form."""
        for each in self.of_kind("container"):
            if name == each.name or (len(name) >= 12 and each.id.startswith(name)):
                return each
        return None


def labels(
    identity: Identity, service: str = "", *, default: bool = False, working_dir: str = ""
) -> dict[str, str]:
    """For each resource of a project. All keys are set, to override any that the image has."""
    values = {
        "format": LABEL_FORMAT,
        "project": identity.name,
        "run": reaper.run_id(),
        "task": identity.task,
        "sample": identity.sample,
        "epoch": identity.epoch,
        "keep": "true" if identity.keep else "",
        "service": service,
        "default": "true" if default else "",
    }
    values = {key: _label_text(value) for key, value in values.items()} | {"workdir": working_dir}
    return {PREFIX + key: value for key, value in values.items()}


def _label_text(text: str) -> str:
    # Podman 4 parses a network's or a volume's --label as a line of CSV.
    return "".join(c if c.isprintable() and c not in ',"' else "_" for c in text[:200])


async def find(run: Run, *, project: str | None = None, run_id: str | None = None) -> list[Group]:
    """Our projects in the store, oldest first."""
    wanted = {"format": LABEL_FORMAT, "project": project, "run": run_id}
    commands: dict[Kind, list[str]] = {
        "container": ["ps", "--all"],
        "network": ["network", "ls"],
        "volume": ["volume", "ls"],
    }
    # Some listings take several filters as alternatives, so give one and check the rest here.
    key, value = [item for item in wanted.items() if item[1] is not None][-1]
    flags = [f"--filter=label={PREFIX}{key}={value}", "--format=json"]
    listings = await asyncio.gather(*(_list(run, [*words, *flags]) for words in commands.values()))
    found: dict[str, list[Resource]] = {}
    for kind, rows in zip(commands, listings, strict=True):
        for each in filter(None, (parse(kind, row) for row in rows)):
            if all(value in (None, each.labels.get(key)) for key, value in wanted.items()):
                found.setdefault(each.labels["project"], []).append(each)
    groups = [
        Group(name, tuple(sorted(parts, key=lambda each: each.name)))
        for name, parts in found.items()
    ]
    return sorted(groups, key=lambda group: group.created)


async def _list(run: Run, arguments: list[str]) -> list[dict[str, Any]]:
    # A listing can fail when something in it is removed meanwhile.
    for _ in range(_ATTEMPTS - 1):
        try:
            output = await run(arguments)
            break
        except EngineError:
            await asyncio.sleep(0.1)
    else:
        output = await run(arguments)
    try:
        return json.loads(output or "[]") or []
    except ValueError as error:
        raise EngineError(f"podman {arguments[0]} did not print JSON: {output[:200]!r}") from error


def parse(kind: Kind, row: Mapping[str, Any]) -> Resource | None:
    """One row of a listing, if it is ours."""
    row = {key.lower(): value for key, value in row.items()}
    ours = {
        key.removeprefix(PREFIX): value
        for key, value in (row.get("labels") or {}).items()
        if key.startswith(PREFIX)
    }
    name = row["names"][0] if kind == "container" else row["name"]
    project = ours.get("project", "")
    if ours.get("format") != LABEL_FORMAT or not _PROJECT_NAME.fullmatch(project):
        return None
    if name != project and not name.startswith((f"{project}-", f"{project}_")):
        return None
    if kind == "container" and _label_text(name[len(project) + 1 :]) != ours.get("service"):
        return None
    when = row.get("created") or row["createdat"]
    created = datetime.fromisoformat(when) if isinstance(when, str) else _from_seconds(when)
    return Resource(
        kind=kind,
        name=name,
        labels=ours,
        created=created,
        id=row.get("id", ""),
        state=row.get("state", ""),
    )


def _from_seconds(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def named(groups: Iterable[Group], name: str) -> Group:
    """The project with this name, or with a container of this name or id."""
    for group in groups:
        if name == group.name or group.container(name):
            return group
    raise EngineError(
        f"There is no sandbox named {name!r}.", remedy="`dash-sandboxes ps` lists them."
    )
