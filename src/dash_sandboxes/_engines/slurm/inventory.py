"""This user's Slurm sandboxes. A job's name says whose it is, and a record of ours says the rest.

The record has an entry under the job's name, and one for each container that has started.
"""

import asyncio
import contextlib
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from ..._errors import EngineError, host_errors
from ..._model.engine import Identity
from ..._model.inventory import ListedSandbox, Resource, by_sandbox
from ..._runtime import reaper
from ..._runtime.paths import state_dir
from ..host_processes import find_processes
from ..labels import Record, labels_without_record
from . import queue

_PREFIX, _KEEP = "dash-sandboxes.", "+keep"
_CANCEL_WAIT = 120


def job_name(identity: Identity) -> str:
    return f"{_PREFIX}{identity.name}@{reaper.run_id()}{_KEEP if identity.keep else ''}"


def record_of(name: str) -> Record:
    return Record(state_dir("slurm") / f"{name}.json")


def may_have_sandboxes() -> bool:
    """If the records were deleted, each job that began on this machine still has its srun."""
    has_records = any(state_dir("slurm").glob("*.json"))
    return has_records or bool(find_processes(f".*srun --job-name={re.escape(_PREFIX)}.*"))


async def sandboxes() -> list[ListedSandbox]:
    """A kept job that has run out of time is listed as ended, until its record is removed."""
    jobs, found = await _jobs(), []
    for name, unrecorded in jobs.items():
        if unrecorded.state == "running" and not record_of(name).path.exists():
            labels = {**unrecorded.labels, "service": "default", "default": "true"}
            found.append(replace(unrecorded, kind="container", name=name, id="", labels=labels))
    for path in state_dir("slurm").glob("*.json"):
        job = jobs.get(path.stem)
        for entry in Record(path).read(job.state if job else "ended"):
            if entry.labels["service"]:
                found.append(entry)
            elif job:
                jobs[path.stem] = replace(job, labels={**job.labels, **entry.labels})
            else:
                found.append(replace(entry, kind="job"))
    return by_sandbox("slurm", [*jobs.values(), *found])


async def _jobs() -> dict[str, Resource]:
    """By sandbox. An id is "JOB", or "JOB.STEP" for a step of the user's own allocation."""
    found = {}
    # A job of ours has a step of the same name, which goes with it.
    for kind, fields in (("--steps", "%j|%i|%N|%S|RUNNING"), ("--all", "%j|%i|%N|%V|%T")):
        for line in (await queue.listing(fields, kind)).splitlines():
            if line.startswith(_PREFIX):
                name, number, node, began, state = line.rsplit("|", 4)
                labels = _labels_in(name, is_step="." in number) | {"node": node}
                created = datetime.fromtimestamp(int(began) if began.isdecimal() else 0, UTC)
                job = Resource(kind="job", name=name, labels=labels, created=created, id=number)
                found[labels["project"]] = replace(job, state=state.lower())
    return found


def _labels_in(job_name: str, *, is_step: bool) -> dict[str, str]:
    name, _, owner = job_name.removeprefix(_PREFIX).partition("@")
    if owner:
        keep = "true" if owner.endswith(_KEEP) else ""
        return {"project": name, "run": owner.removesuffix(_KEEP), "keep": keep}
    # The first release named no owner. It held a ticket for a job, but none for a running step.
    return ({} if is_step else labels_without_record(job_name)) | {"project": name}


async def remove(sandboxes: Sequence[ListedSandbox]) -> None:
    left = {each.name: job for each in sandboxes for job in each.of_kind("job") if job.id}
    for job in left.values():
        with contextlib.suppress(EngineError):  # it may have ended meanwhile; we look again below
            await (queue.cancel_step(job.id) if "." in job.id else queue.cancel_job(job.name))
    for _ in range(_CANCEL_WAIT):
        if left:
            left = {name: job for name, job in (await _jobs()).items() if name in left}
        if not left:
            break
        await asyncio.sleep(1)
    with host_errors("delete the record of a Slurm sandbox"):
        for name in {each.name for each in sandboxes} - left.keys():
            record_of(name).path.unlink(missing_ok=True)
    if left:
        numbers = ", ".join(job.id for job in left.values())
        raise EngineError(f"Slurm has not ended these jobs: {numbers}.")


def shell(
    sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
) -> Sequence[str]:
    """Our own `shell` command, on the node, knows how to enter the node's engine."""
    job = sandbox.of_kind("job")[0].id.partition(".")[0]
    # Without our record, the node looks for the sandbox's name among all that it has.
    engine = sandbox.label("engine")
    place = [f"--provider={engine}"] if engine else ["--provider=apptainer", "--provider=podman"]
    return (
        *queue.beside(job, sandbox.label("node"), terminal=terminal),
        *(sys.executable, "-P", "-m", "dash_sandboxes._cli", "shell", container.name),
        *(*place, *([f"--user={user}"] if user else [])),
    )
