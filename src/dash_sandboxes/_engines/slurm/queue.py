"""Asking Slurm's controller about our jobs, and cancelling them."""

import contextlib
import os

from ..._errors import EngineError
from ..._runtime import reaper
from ..._runtime.processes import require_program, run_process
from .request import client_environment

_ONLY_OURS = f"--user={os.getuid()}"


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


def cancel_after_our_death(job_name: str) -> reaper.Ticket:
    """Only while it waits: a running job sees its stream end, and tidies up undisturbed."""
    settings = {key: os.environ[key] for key in ("SLURM_CONF",) if key in os.environ}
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
