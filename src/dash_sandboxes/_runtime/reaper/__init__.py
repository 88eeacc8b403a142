"""Removes what this process made, however the process ends.

Register a thing before making it, and release the ticket after removing it, or to keep it:

    ticket = reaper.remove_path(folder)
    folder.mkdir()
    ...
    shutil.rmtree(folder)
    ticket.release()

A ticket is a small file in this run's folder. The first one starts the reaper, which waits in a
session of its own for our pipe to close and then carries out the tickets that are left. If it died
too, the next run on this host does. So each action must be safe to repeat, and safe if the thing
was never made. Calls here are synchronous, work from any thread and raise only `EngineError`.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from .owner import started_at
from .registrar import Ticket as Ticket
from .registrar import current


def run_id() -> str:
    """Names this process among all that share a home or a store; see `owner.liveness`."""
    return current().run_id


def temp_dir() -> Path:
    """A private local folder that lasts as long as this process. It needs no ticket."""
    return current().temp_dir()


def register(kind: str, **fields: object) -> Ticket:
    """Add a ticket of a kind that `_core.reaping` knows. Equal ones are carried out once."""
    return current().register(kind, fields)


def end_process(pid: int, *, grace: float = 2.0) -> Ticket:
    """Send TERM, then KILL, to a child, and to its process group if it leads one."""
    return register("process", pid=pid, started=started_at(pid), grace=grace)


def run_command(argv: Sequence[str], env: Mapping[str, str] | None = None) -> Ticket:
    """Run a command after processes and containers are gone, and in later runs until it succeeds.

    `env` adds to the environment of whoever reaps. It is written to disk: give no secrets.
    """
    return register("command", argv=list(argv), env=dict(env or {}))


def remove_path(path: str | os.PathLike[str]) -> Ticket:
    """Delete a file or a folder, last of all. Links are not followed."""
    return register("path", path=str(Path(path).absolute()))
