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
_NODE_ENGINES = ("apptainer", "podman", "oci")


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
    unrecorded = dict(jobs)
    for path in state_dir("slurm").glob("*.json"):
        entries = Record(path).read("ended")
        # A job that several share has the name of the first.
        named = [_first_in(each.name) for each in entries if not each.labels["service"]]
        job = jobs.get(first := next(iter(named), path.stem))
        for entry in entries:
            unrecorded.pop(first, None)
            if entry.labels["service"]:
                found.append(replace(entry, state=job.state) if job else entry)
            else:
                labels = {**(job or entry).labels, **entry.labels}
                found.append(replace(job or entry, kind="job", labels=labels))
    for name, job in unrecorded.items():
        found.append(job)
        if job.state == "running" and not record_of(name).path.exists():
            labels = {**job.labels, "service": "default", "default": "true"}
            found.append(replace(job, kind="container", name=name, id="", labels=labels))
    return by_sandbox("slurm", found)


def _first_in(job_name: str) -> str:
    return job_name.removeprefix(_PREFIX).partition("@")[0]


async def _jobs() -> dict[str, Resource]:
    """By first sandbox. An id is "JOB", or "JOB.STEP" for a step of the user's own allocation."""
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
    # So the user must remove its steps by name.
    return ({} if is_step else labels_without_record(job_name)) | {"project": name}


async def remove(chosen: Sequence[ListedSandbox]) -> None:
    """A job ends with its last sandbox."""
    names = {each.name for each in chosen}
    others = [each for each in await sandboxes() if each.name not in names]
    needed = {job.id for each in others for job in each.of_kind("job")}
    left = {each.name: job for each in chosen for job in each.of_kind("job") if job.id}
    for sandbox in chosen:
        if (job := left.get(sandbox.name)) and job.id in needed:
            await _remove_from_job(sandbox)
            del left[sandbox.name]
    for job in {job.id: job for job in left.values()}.values():
        with contextlib.suppress(EngineError):  # it may have ended meanwhile; we look again below
            await (queue.cancel_step(job.id) if "." in job.id else queue.cancel_job(job.name))
    for _ in range(_CANCEL_WAIT):
        if left:
            jobs = await _jobs()
            left = {name: job for name, job in left.items() if _first_in(job.name) in jobs}
        if not left:
            break
        await asyncio.sleep(1)
    with host_errors("delete the record of a Slurm sandbox"):
        for name in names - left.keys():
            record_of(name).path.unlink(missing_ok=True)
    if left:
        numbers = ", ".join({job.id: None for job in left.values()})
        raise EngineError(f"Slurm has not ended these jobs: {numbers}.")


async def _remove_from_job(sandbox: ListedSandbox) -> None:
    if sandbox.of_kind("container"):
        srun, *arguments = _on_its_node(sandbox, "clean", sandbox.name, terminal=False)
        await queue.ask(srun, *arguments)


def shell(
    sandbox: ListedSandbox, container: Resource, user: str | None, *, terminal: bool
) -> Sequence[str]:
    who = [f"--user={user}"] if user else []
    return _on_its_node(sandbox, "shell", container.name, *who, terminal=terminal)


def _on_its_node(sandbox: ListedSandbox, *command: str, terminal: bool) -> Sequence[str]:
    """Our own commands, on the node, know the node's engine."""
    job = sandbox.of_kind("job")[0].id.partition(".")[0]
    # Without our record, the node looks for the sandbox's name among all that it has.
    engines = [sandbox.label("engine")] if sandbox.label("engine") else _NODE_ENGINES
    return (
        *queue.beside(job, sandbox.label("node"), terminal=terminal),
        *(sys.executable, "-P", "-m", "dash_sandboxes._cli", *command),
        *(f"--provider={engine}" for engine in engines),
    )
