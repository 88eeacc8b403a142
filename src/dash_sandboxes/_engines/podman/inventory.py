"""Our containers, networks and volumes: how they are labelled, found, kept and removed.

A resource is ours only if it has our labels and its name is the sandbox's name, alone or followed
by "-" or "_", and for a container by exactly its service. Labels alone prove nothing, because
`podman commit` copies them into the image, and `podman container clone` to NAME-clone.

The CLI and the reaper must start quickly, so this module stays free of pydantic and Inspect.
"""

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ..._errors import EngineError
from ..._model.engine import Identity
from ..._model.inventory import HANDED_OVER, Kind, ListedSandbox, Resource, by_sandbox
from ..._runtime.reaper.tickets import Entry
from ..._runtime.tasks import finish_all
from ..labels import FORMAT, label_text, labels_of
from .client import Cause, Podman, StoreAddress, failure_or_raise, login
from .client.commands import shell_command
from .client.in_flight import settle

PREFIX = "dash-sandboxes."
LABEL_KEYS = tuple(PREFIX + key for key in labels_of(Identity(name="")))

# In the order in which they can be removed.
_KINDS: tuple[Kind, ...] = ("container", "network", "volume")
_SANDBOX_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_KEEP_SUFFIX = "_.keep"
_ATTEMPTS = 4


def stored_labels(
    identity: Identity, service: str = "", *, default: bool = False, working_dir: str = ""
) -> dict[str, str]:
    labels = labels_of(identity, service, default=default, working_dir=working_dir)
    return {PREFIX + key: value for key, value in labels.items()}


def label_flags(labels: Mapping[str, str]) -> list[str]:
    return [f"--label={key}={value}" for key, value in labels.items()]


def may_have_sandboxes() -> bool:
    return shutil.which("podman") is not None


async def sandboxes() -> list[ListedSandbox]:
    return await _find(Podman(), "format", FORMAT)


def shell(
    sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
) -> Sequence[str]:
    folder = container.labels.get("workdir")
    command = shell_command(container.name, user, folder, terminal=terminal)
    return (*login.command_prefix(), *command)


async def _find(podman: Podman, key: str, value: str) -> list[ListedSandbox]:
    """Those with this label, oldest first."""
    listings = await finish_all(*(podman.listing(k, f"{PREFIX}{key}={value}") for k in _KINDS))
    parsed = [parse(kind, row) for kind, rows in zip(_KINDS, listings, strict=True) for row in rows]
    wanted = [each for each in parsed if each and each.labels.get(key) == value]
    return sorted(by_sandbox("podman", wanted), key=lambda sandbox: sandbox.created)


def parse(kind: Kind, row: Mapping[str, Any]) -> Resource | None:
    """One row of a listing, if it is ours."""
    row = {key.lower(): value for key, value in row.items()}
    labels = row.get("labels") or {}
    ours = {key.removeprefix(PREFIX): labels[key] for key in LABEL_KEYS if key in labels}
    name = row["names"][0] if kind == "container" else row["name"]
    sandbox = ours.get("project", "")
    if ours.get("format") != FORMAT or not _SANDBOX_NAME.fullmatch(sandbox):
        return None
    if name != sandbox and not name.startswith((f"{sandbox}-", f"{sandbox}_")):
        return None
    if kind == "container" and label_text(name[len(sandbox) + 1 :]) != ours.get("service"):
        return None
    if kind == "volume" and name == sandbox + _KEEP_SUFFIX:
        ours[HANDED_OVER] = "true"
    at = row.get("created") or row["createdat"]
    created = datetime.fromisoformat(at) if isinstance(at, str) else datetime.fromtimestamp(at, UTC)
    more = {"id": row.get("id", ""), "state": row.get("state", "")}
    return Resource(kind=kind, name=name, labels=ours, created=created, **more)


async def keep(identity: Identity) -> None:
    """Spare a sandbox that exists already. Labels cannot change, so an empty volume says so."""
    flags = label_flags(stored_labels(replace(identity, keep=True)))
    try:
        await Podman().create("volume", identity.name + _KEEP_SUFFIX, flags)
    except EngineError as error:
        if Cause.ALREADY_EXISTS not in failure_or_raise(error).causes:
            raise


async def remove_known(sandbox: str, names: Mapping[Kind, Sequence[str]]) -> None:
    """Remove a sandbox whose parts we made, or tried to: one command for each kind that it has."""
    if await _try_to_remove(Podman(), names):
        await remove(await _find(Podman(), "project", sandbox))


async def remove(sandboxes: Sequence[ListedSandbox], podman: Podman | None = None) -> None:
    podman, left = podman or Podman(), sandboxes
    for _ in range(_ATTEMPTS):
        names = {kind: [name for each in left for name in each.names(kind)] for kind in _KINDS}
        if not (failure := await _try_to_remove(podman, names)):
            return
        # Another remover may have got there first, or one container waited for another.
        wanted = {each.name for each in left}
        left = [each for each in await _find(podman, "format", FORMAT) if each.name in wanted]
    if left and failure:
        listed = ", ".join(part.name for each in left for part in each.resources)
        raise EngineError(
            f"Could not remove {listed}: {failure.problem}",
            remedy="Run `dash-sandboxes clean` once that is put right.",
        ) from failure


async def _try_to_remove(podman: Podman, names: Mapping[Kind, Sequence[str]]) -> EngineError | None:
    """Gives the first failure."""
    failure = None
    for kind in filter(names.get, _KINDS):
        try:
            await podman.remove(kind, names[kind])
        except EngineError as error:
            failure = failure or error
    return failure


async def reap(entry: Entry, run_id: str) -> None:
    """Carry out a "podman" ticket: remove what its run left, except what that asked to keep."""
    podman = Podman(StoreAddress(entry["argv"], entry["env"]))
    await settle(run_id)
    await remove([each for each in await _find(podman, "run", run_id) if not each.kept], podman)
    await podman.remove_builders(run_id)
