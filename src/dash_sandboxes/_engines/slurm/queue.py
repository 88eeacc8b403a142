"""Asking Slurm's controller about our jobs, and cancelling them."""

import contextlib
import os
import re
import time

from ..._errors import ConfigError, EngineError
from ..._runtime import reaper
from ..._runtime.once import Once, per_process
from ..._runtime.processes import require_program, run_process
from .request import CONNECTION_VARIABLES, OTHER_CLUSTER_REMEDY, client_environment

_ONLY_OURS = f"--user={os.getuid()}"
# The reasons that no amount of waiting removes.
_HOPELESS = re.compile(r"PartitionTimeLimit|(QOS|Assoc)Max\w+PerJob(Limit)?")
LISTING_SECONDS = 10

_settings, _waiting = per_process(Once[str]), per_process(Once[str])


def program(name: str) -> str:
    return require_program(name, "Run this on a login node of a Slurm cluster, or in a job.")


async def ask(name: str, *arguments: str) -> str:
    env = client_environment() | {"SLURM_TIME_FORMAT": "%s"}
    result = await run_process(program(name), *arguments, env=env, timeout=120)
    if not result.ok:
        raise EngineError(f"`{name}` failed: {result.error_text}")
    return result.stdout


async def listing(fields: str, *options: str) -> str:
    return await ask("squeue", "--noheader", f"--format={fields}", _ONLY_OURS, *options)


async def pending_reason(job_name: str) -> str | None:
    with contextlib.suppress(EngineError):
        return (await listing("%r", f"--name={job_name}")).strip()
    return None


async def hopeless_reason(job_name: str) -> str | None:
    """From a listing that all who ask within a few seconds share, to spare the controller."""
    period, jobs = time.monotonic() // LISTING_SECONDS, ""
    if period not in _waiting().results:
        _waiting().results.clear()
    with contextlib.suppress(EngineError):
        jobs = await _waiting().get(period, lambda: listing("%j|%P|%r", "--states=PENDING"))
    # A job for several partitions shows the reason of one, and may yet run in another.
    found = re.search(rf"(?m)^{re.escape(job_name)}\|[^|,]*\|(.*)$", jobs)
    return found[1] if found and _HOPELESS.fullmatch(found[1]) else None


async def require_chosen_cluster() -> None:
    """Jobs are listed and cancelled on this machine's own cluster, so they go to no other."""
    if not (chosen := os.environ.get("SLURM_CLUSTERS")):
        return
    settings = await _settings().get(None, lambda: ask("scontrol", "show", "config"))
    own = "".join(re.findall(r"(?m)^ClusterName\s*=\s*(\S+)", settings))
    if not {own.lower(), "all"} & set(chosen.lower().split(",")):
        raise ConfigError(
            f"SLURM_CLUSTERS is {chosen}, and sandboxes run only on this machine's cluster, {own}.",
            remedy=f"{OTHER_CLUSTER_REMEDY} Or unset SLURM_CLUSTERS.",
        )


def cancel_after_our_death(job_name: str) -> reaper.Ticket:
    """Only while it waits: a running job sees its stream end, and tidies up undisturbed."""
    settings = {key: os.environ[key] for key in CONNECTION_VARIABLES if key in os.environ}
    command = [program("scancel"), _ONLY_OURS, "--state=PENDING", f"--name={job_name}"]
    return reaper.run_command(command, settings)


async def cancel_job(job_name: str) -> None:
    await ask("scancel", _ONLY_OURS, f"--name={job_name}")


async def cancel_step(step: str) -> None:
    # By default a step gets KILL, which would leave its node program no time to tidy up.
    await ask("scancel", "--signal=TERM", step)


def beside(job: str, node: str, *, terminal: bool) -> tuple[str, ...]:
    """The start of a command that runs where a sandbox is, on the CPUs that it holds."""
    place = (f"--jobid={job}", f"--nodelist={node}", "--nodes=1", "--ntasks=1", "--overlap")
    return ("srun", *place, "--pty" if terminal else "--unbuffered")
