"""Asking Slurm's controller about our jobs, and cancelling them."""

from __future__ import annotations

import asyncio
import contextlib
import os
from dataclasses import dataclass

from ..._errors import EngineError
from ..._runtime import reaper
from ..._runtime.processes import find_program, run_process
from .request import NAME_PREFIX, client_environment

_CANCEL_WAIT = 120


@dataclass(frozen=True)
class Entry:
    name: str
    id: str  # "JOB", or "JOB.STEP" for a step of the user's own allocation

    def is_called(self, name: str) -> bool:
        """Podman's containers are named after their project."""
        return name in (self.id, self.name) or name.startswith(f"{self.name}-")


def program(name: str) -> str:
    return find_program(name, "Run this on a login node of a Slurm cluster, or in a job.")


def _only_ours() -> str:
    return f"--user={os.getuid()}"


async def ask(name: str, *arguments: str) -> str:
    result = await run_process(program(name), *arguments, env=client_environment(), timeout=120)
    if not result.ok:
        raise EngineError(f"`{name}` failed: {result.complaint}")
    return result.stdout


async def pending_reason(name: str) -> str | None:
    with contextlib.suppress(EngineError):
        selection = (_only_ours(), f"--name={NAME_PREFIX}{name}")
        return (await ask("squeue", "--noheader", "--format=%r", *selection)).strip()
    return None


async def sandboxes() -> list[Entry]:
    """This user's, whoever started them."""
    found: dict[str, Entry] = {}
    # A job of ours has a step of the same name, which goes with it.
    for kind in ("--steps", "--all"):
        listing = await ask("squeue", "--noheader", "--format=%i %j", _only_ours(), kind)
        for number, _, name in (line.partition(" ") for line in listing.splitlines()):
            if name.startswith(NAME_PREFIX):
                found[name] = Entry(name.removeprefix(NAME_PREFIX), number)
    return list(found.values())


def cancel_after_our_death(name: str) -> reaper.Ticket:
    """Only while it waits: a running job sees its stream end, and tidies up undisturbed."""
    settings = {key: os.environ[key] for key in ("SLURM_CONF",) if key in os.environ}
    command = [program("scancel"), _only_ours(), "--state=PENDING", f"--name={NAME_PREFIX}{name}"]
    return reaper.run_command(command, settings)


async def cancel_job(name: str) -> None:
    await ask("scancel", _only_ours(), f"--name={NAME_PREFIX}{name}")


async def cancel_step(step: str) -> None:
    # By default a step gets KILL, which would leave its node program no time to tidy up.
    await ask("scancel", "--signal=TERM", step)


async def cleanup(name: str | None) -> list[str]:
    doomed = {entry for entry in await sandboxes() if name is None or entry.is_called(name)}
    for entry in doomed:
        with contextlib.suppress(EngineError):  # it may have ended meanwhile; we look again below
            await (cancel_step(entry.id) if "." in entry.id else cancel_job(entry.name))
    left = doomed
    for _ in range(_CANCEL_WAIT):
        if not left or not (left := doomed.intersection(await sandboxes())):
            return sorted(entry.name for entry in doomed)
        await asyncio.sleep(1)
    raise EngineError(f"Slurm has not ended these jobs: {', '.join(entry.id for entry in left)}.")
