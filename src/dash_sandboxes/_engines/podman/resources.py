"""Keeps and removes projects: for the engine, for the CLI, and for the reaper.

The last two must start quickly, so this module stays free of pydantic and Inspect.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from ..._errors import EngineError
from ..._runtime import reaper
from .. import Identity
from .client import in_flight
from .client.in_flight import Run as Run
from .inventory import KEEP_SUFFIX, Group, Kind, find, named
from .inventory import LABEL_KEYS as LABEL_KEYS
from .inventory import PREFIX as PREFIX
from .inventory import labels as labels

# The variables that decide which store podman opens, and how. They are written to the ledger, so
# each is named: a prefix would also take secrets such as STORAGE_ACCOUNT_KEY.
_STORE_VARIABLES = (
    *("HOME", "PATH", "TMPDIR", "DBUS_SESSION_BUS_ADDRESS"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *("CONTAINER_CONNECTION", "CONTAINER_HOST", "CONTAINER_PROXY", "CONTAINER_SSHKEY"),
    *("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_HELPER_BINARY_DIR"),
    *("CONTAINERS_MACHINE_PROVIDER", "CONTAINERS_REGISTRIES_CONF", "CONTAINERS_SSH_CONF"),
    *("CONTAINERS_STORAGE_CONF", "PODMAN_CONNECTIONS_CONF", "STORAGE_DRIVER", "STORAGE_OPTS"),
)
_ATTEMPTS = 4
_DOCTOR = "Run `dash-sandboxes doctor` to check this host."


@dataclass(frozen=True)
class Store:
    """How to reach one Podman store: the command before its subcommand, and its environment."""

    argv: tuple[str, ...]
    env: Mapping[str, str]

    async def run(self, arguments: Sequence[str]) -> str:
        """A `Run` for a reaper, which may have inherited the settings of another store."""
        env = {name: value for name, value in os.environ.items() if not _selects_store(name)}
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *self.argv,
                *arguments,
                env=env | dict(self.env),
                cwd="/",
                stdin=asyncio.subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                start_new_session=True,
            )
        except OSError as error:
            raise EngineError(
                f"Cannot run {self.argv[0]}: {error.strerror}.", remedy=_DOCTOR
            ) from error
        stdout, stderr = await process.communicate()
        if process.returncode:
            complaint = stderr.decode(errors="replace").rpartition("Error: ")[2].strip()
            raise EngineError(f"`podman {arguments[0]}` failed: {complaint}", remedy=_DOCTOR)
        return stdout.decode(errors="replace")


async def run_here(arguments: Sequence[str]) -> str:
    """A `Run` for the CLI. Unlike `cli.run` it starts no reaper, so looking sweeps nothing."""
    from .client import commands as cli

    return await cli.store().run(arguments)


def store_variables() -> dict[str, str]:
    return {name: value for name, value in sorted(os.environ.items()) if _selects_store(name)}


def _selects_store(variable: str) -> bool:
    return variable in _STORE_VARIABLES


def watch(store: Store) -> reaper.Ticket:
    """Call before making a project, building or pulling; release once it is removed, kept or done.

    While a ticket is out, our death ends the commands in flight (see `in_flight`) and removes
    every project of this run that is not kept.
    """
    env = {name: value for name, value in store.env.items() if _selects_store(name)}
    return reaper.register("podman", argv=list(store.argv), env=dict(sorted(env.items())))


def watch_image(store: Store, image: str) -> reaper.Ticket:
    """Call before making a temporary image; release once it is removed."""
    env = {name: value for name, value in store.env.items() if _selects_store(name)}
    # The run that sweeps may be set up for another store.
    unset = [word for name in _STORE_VARIABLES if name not in env for word in ("-u", name)]
    return reaper.run_command(["/usr/bin/env", *unset, *store.argv, "rmi", image], env)


async def keep(run: Run, identity: Identity) -> None:
    """Spare a project that exists already. Labels cannot change, so an empty volume says so."""
    marked = labels(identity) | {PREFIX + "keep": "true"}
    flags = [f"--label={key}={value}" for key, value in marked.items()]
    try:
        await run(["volume", "create", *flags, identity.name + KEEP_SUFFIX])
    except EngineError as error:
        if "already exists" not in str(error):
            raise


async def remove_project(
    run: Run,
    project: str,
    containers: Sequence[str] = (),
    networks: Sequence[str] = (),
    volumes: Sequence[str] = (),
) -> None:
    """Remove a project whose parts we know, or tried to make: one command for each kind it has."""
    try:
        await _remove_named(run, containers, networks, volumes)
    except EngineError:
        await remove(run, await find(run, project=project))


async def remove(run: Run, groups: Iterable[Group]) -> None:
    """Remove these projects, or raise `EngineError` with what is left and why."""
    left = list(groups)
    projects = {group.name for group in left}
    for attempt in range(1, _ATTEMPTS + 1):
        kinds: tuple[Kind, ...] = ("container", "network", "volume")
        try:
            await _remove_named(run, *([n for g in left for n in g.names(k)] for k in kinds))
            break
        except EngineError as error:
            # Another remover may have got there first, or one container waited for another.
            left = [group for group in await find(run) if group.name in projects]
            if left and attempt == _ATTEMPTS:
                names = ", ".join(each.name for group in left for each in group.resources)
                raise EngineError(
                    f"Could not remove {names}: {error.problem}",
                    remedy="Run `dash-sandboxes clean` once that is put right.",
                ) from error


async def _remove_named(
    run: Run, containers: Sequence[str], networks: Sequence[str], volumes: Sequence[str]
) -> None:
    # Neither --depend nor a forced network or volume removal: each would take others' containers.
    commands = [
        (["rm", "--force", "--time=0", "--volumes", "--ignore"], containers),
        (["network", "rm"], networks),
        (["volume", "rm"], volumes),
    ]
    failure = None
    for words, names in commands:
        try:
            if names:
                await run([*words, *names])
        except EngineError as error:
            failure = failure or error
    if failure:
        raise failure


async def cleanup(run: Run, name: str | None) -> list[str]:
    """`Engine.cleanup`: the project that `name` names, or all that no live run is using."""
    groups = await find(run)
    if name is None:
        chosen = [group for group in groups if not group.in_use]
    else:
        chosen = [named(groups, name)]
    await remove(run, chosen)
    return [group.name for group in chosen]


async def reap(store: Store, run_id: str) -> None:
    """Remove what a run that has ended left in the store, except what it asked to keep."""
    await in_flight.settle(run_id)
    await remove(store.run, [g for g in await find(store.run, run_id=run_id) if not g.kept])
    await in_flight.remove_working_containers(store.run, run_id)
