"""What `doctor --provider slurm` looks at. It submits one job, of at most a minute."""

import os

from ..._errors import SandboxError
from ..._model.checks import Check
from ..._model.configs import SlurmConfig
from ..trial import trial_sandbox
from . import queue, request
from .engine import JobDeployment, SlurmEngine
from .job import QueueTimeoutError

_QUEUE_SECONDS = 60


async def run_checks() -> list[Check]:
    config = SlurmConfig(time_limit=60, queue_timeout=_QUEUE_SECONDS)
    try:
        version = (await queue.ask("srun", "--version")).strip()
        listing = await queue.ask("scontrol", "show", "config")
    except SandboxError as error:
        return [Check.failed("Slurm", error, "Check that `sinfo` works on this machine.")]
    allocation = request.allocation_for(config, os.environ)
    place = f"samples are steps of job {allocation}" if allocation else "each sample is a job"
    return [Check("Slurm", "ok", f"{version}; {place}"), _limits(listing), *await _job(config)]


def _limits(listing: str) -> Check:
    if "task/cgroup" in listing:
        return Check("Limits", "ok", "this cluster runs jobs in cgroups")
    return Check(
        "Limits",
        "warn",
        "this cluster schedules by memory and CPUs, but has no cgroups to hold a job to them",
        "Its administrator can set TaskPlugin=task/cgroup.",
    )


async def _job(config: SlurmConfig) -> list[Check]:
    try:
        async with trial_sandbox(SlurmEngine(config)) as deployment:
            assert isinstance(deployment, JobDeployment)
            job = deployment.job
            started = Check("Job", "ok", f"an Apptainer sandbox started on {job.node}")
            if job.no_delay.sockets:
                return [started, Check("Latency", "ok", "srun's connection sends without delay")]
    except QueueTimeoutError as error:
        return [Check("Job", "warn", error.problem, "Try again when the queue is shorter.")]
    except SandboxError as error:
        return [Check.failed("Job", error)]
    slow = "a call may stall for 40 ms, since we cannot set TCP_NODELAY on srun's connection"
    fix = "That needs Linux 5.6 here, and kernel.yama.ptrace_scope of 0 or 1."
    return [started, Check("Latency", "warn", slow, fix)]
