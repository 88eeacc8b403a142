"""What `doctor --provider slurm` looks at. Its job takes at most five minutes."""

import contextlib
import os
import re
from collections.abc import AsyncIterator
from dataclasses import replace

from ..._errors import SandboxError
from ..._model.checks import Check
from ..._model.configs import SlurmConfig
from ..._model.engine import Identity
from ..._runtime.tasks import shielded
from ..trial import trial_sandbox
from ..trial_warnings import held_back
from . import inventory, queue, request
from .engine import JobDeployment, SlurmEngine
from .job import Job, QueueTimeoutError

_ENGINES = ("Apptainer", "Podman", "oci")
NAMES = ("Slurm", "Time limit", "Out of memory", "Job", "Latency", "Limits", *_ENGINES)

_JOB_SECONDS, _QUEUE_SECONDS = 300, 60
_CHECK_SLURM = "Check that `sinfo` and `srun hostname` work on this machine."


async def run_checks() -> list[Check]:
    config = SlurmConfig(time_limit=_JOB_SECONDS, queue_timeout=_QUEUE_SECONDS)
    allocation = request.allocation_for(config, os.environ)
    try:
        version = (await queue.ask("srun", "--version")).strip()
        settings = await queue.ask("scontrol", "show", "config")
        partitions = await queue.ask("scontrol", "--oneliner", "show", "partition")
        if not allocation:
            await queue.require_chosen_cluster()
    except SandboxError as error:
        return [Check.failed("Slurm", error, _CHECK_SLURM)]
    place = f"samples are steps of job {allocation}" if allocation else "each sample is a job"
    in_allocation = Check("Time limit", "ok", "a sample ends with the allocation at the latest")
    with held_back():
        return [
            Check("Slurm", "ok", f"{version}; {place}"),
            in_allocation if allocation else time_limit(partitions),
            out_of_memory(settings),
            *await _on_a_node(config, allocation),
        ]


def time_limit(partitions: str) -> Check:
    """`partitions` has a line of settings for each."""
    rows = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in partitions.splitlines()]
    named = os.environ.get("SLURM_PARTITION")
    key, wanted = ("PartitionName", named.split(",")) if named else ("Default", ["YES"])
    if not (chosen := [row for row in rows if row.get(key) in wanted]):
        fix = "Set SLURM_PARTITION to the one that you will use."
        return Check("Time limit", "skip", "no partition is the default, or has that name", fix)
    row = min(chosen, key=lambda row: _seconds(row["MaxTime"]))
    most, default = _seconds(row["MaxTime"]), SlurmConfig().time_limit
    detail = f"MaxTime is {row['MaxTime']} in partition {row['PartitionName']}"
    if most >= default:
        return Check("Time limit", "ok", detail)
    detail += f", and a job asks for {default / 3600:g} hours by default"
    return Check("Time limit", "warn", detail, f"Set SlurmConfig.time_limit to at most {most:.0f}.")


def _seconds(time: str) -> float:
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", time)):
        return float("inf")
    days, hours, minutes, seconds = map(int, found.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def out_of_memory(settings: str) -> Check:
    """We turn OOMKillStep off for our jobs. Nothing turns this off."""
    if not re.search(r"(?im)^JobAcctGatherParams\s*=.*\bOverMemoryKill", settings):
        return Check("Out of memory", "ok", "one command's use of memory does not end its job")
    return Check(
        "Out of memory",
        "warn",
        "OverMemoryKill ends a job whose command uses too much, and its sample gets no score",
        "Set `memory` generously. The administrator can use ConstrainRAMSpace instead.",
    )


async def _on_a_node(config: SlurmConfig, allocation: str | None) -> list[Check]:
    try:
        async with trial_sandbox(SlurmEngine(config)) as deployment:
            assert isinstance(deployment, JobDeployment)
            job = deployment.job
            started = Check("Job", "ok", f"an Apptainer sandbox started on {job.node}")
            return [started, *await _examine(job)]
    except QueueTimeoutError as error:
        return [Check("Job", "skip", error.problem, "Try again when the queue is shorter.")]
    except SandboxError as error:
        failed = Check.failed("Job", error, _CHECK_SLURM)
    # A job without a sandbox may still find the cause, and whether Podman would work.
    with contextlib.suppress(SandboxError):
        async with _bare_job(config, allocation) as job:
            return [failed, *await _examine(job)]
    return [failed]


@contextlib.asynccontextmanager
async def _bare_job(config: SlurmConfig, allocation: str | None) -> AsyncIterator[Job]:
    name = inventory.job_name(Identity(name=f"doctor-{os.urandom(6).hex()}"))
    job = Job(name, lambda _: None, is_step=bool(allocation))
    least = request.Resources(cpus=1, memory_mib=None, gpus=0)
    try:
        await job.submit(request.srun_arguments(config, least, name, allocation), _QUEUE_SECONDS)
        yield job
    finally:
        await shielded(job.stop())


async def _examine(job: Job) -> list[Check]:
    checks = [_latency(job), Check(**await job.call("job_limits"))]
    for engine in _ENGINES:
        checks += await _engine(job, engine)
    return checks


def _latency(job: Job) -> Check:
    if job.no_delay.sockets:
        return Check("Latency", "ok", "srun's connection sends without delay")
    slow = "a call may stall for 40 ms, since we cannot set TCP_NODELAY on srun's connection"
    fix = "That needs Linux 5.6 here, and kernel.yama.ptrace_scope of 0 or 1."
    return Check("Latency", "warn", slow, fix)


async def _engine(job: Job, engine: str) -> list[Check]:
    """One line if all is well on the node, or else a line for each of its checks that is not."""
    again = f"Run `srun dash-sandboxes doctor --provider {engine.lower()}`."
    try:
        found = await job.call("engine_checks", engine=engine.lower())
    except SandboxError as error:
        return [Check(engine, "skip", error.problem, again)]
    if found is None:
        fix = f'Load its module before you start, if you need engine="{engine.lower()}".'
        return [Check(engine, "skip", f"its program is not on the PATH on {job.node}", fix)]
    checks = [Check(**each) for each in found]
    if engine == "Apptainer":  # the job's own limits stand in for Apptainer's
        checks = [check for check in checks if check.name != "Limits"]
    else:  # it is not the default engine, so only some tasks need it
        checks = [replace(c, status="warn") if c.status == "fail" else c for c in checks]
    return [
        Check(engine, check.status, f"{check.name}: {check.detail}", f"On {job.node}: {check.fix}")
        for check in checks
        if check.status != "ok"
    ] or [Check(engine, "ok", f"all its checks pass on {job.node}")]
