"""What a sample asks of Slurm, and the srun command that asks for it."""

import math
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass

from ..._errors import ConfigError, UnsupportedError
from ..._model.configs import SlurmConfig
from ..._model.project import Limits, Project
from ..._model.reach import attachments

_MIB = 1 << 20
# The node program and the engine's own processes count against the job too.
OVERHEAD_MIB = 128
# So do a worker and each gateway, with what is on its way through that.
WORKER_MIB, GATEWAY_MIB = 96, 64
# Slurm has only limits, so a service with none gets this much beyond what it reserves.
UNSTATED_MIB = 512

# How Slurm's commands reach the controller.
CONNECTION_VARIABLES = frozenset(
    f"SLURM_{name}" for name in ("CONF", "CONF_SERVER", "SACK_SOCKET", "SACK_KEY", "SACK_JWKS")
)
OTHER_CLUSTER_REMEDY = "Run the eval on that cluster's login node, or point SLURM_CONF at its file."
# srun reads an option from most SLURM_* variables, and a job is full of those that describe it.
_KEPT_VARIABLES = CONNECTION_VARIABLES | {
    f"SLURM_{name}"
    for name in ("ACCOUNT", "PARTITION", "QOS", "RESERVATION", "CONSTRAINT", "WCKEY")
}
# These would change the stream, or how many node programs there are, or hide the job from us.
_RESERVED_LETTERS = "eiloJMnNtQ"
_RESERVED_OPTIONS = frozenset(
    "clusters error input job-name label multi-prog nodes ntasks output pty quiet time".split()  # noqa: SIM905
)


@dataclass(frozen=True, kw_only=True)
class Resources:
    cpus: int
    memory_mib: int | None
    gpus: int
    # How many they are for.
    sandboxes: int = 1


def resources_of(project: Project, config: SlurmConfig) -> Resources:
    services, count = project.services.values(), config.per_job
    requests = [gpus for service in services for gpus in service.gpus]
    memory, overhead = _memory_mib([each.limits for each in services]), OVERHEAD_MIB
    has_gateway = any(map(attachments, services))
    overhead += (
        WORKER_MIB * (has_gateway or config.engine == "oci") + GATEWAY_MIB * has_gateway * count
    )
    cpus = count * sum(stated_cpus(each.limits) for each in services)
    return Resources(
        cpus=max(1, math.ceil(round(cpus, 6))),
        memory_mib=memory and count * memory + overhead,
        gpus=sum(len(gpus.ids) or max(gpus.count or 1, 1) for gpus in requests),
        sandboxes=count,
    )


def require_shareable(project: Project, config: SlurmConfig) -> None:
    if config.per_job > 1 and any(each.gpus for each in project.services.values()):
        raise UnsupportedError(
            "With `per_job`, the sandboxes of a job would all have the same gpus.",
            remedy="Leave `per_job` at 1.",
        )


def _memory_mib(services: list[Limits]) -> int | None:
    """None leaves it to the site, which a small reservation is no reason to undercut."""
    limited = [math.ceil(each.memory / _MIB) for each in services if each.memory]
    reserved = [
        math.ceil((each.memory_reservation or 0) / _MIB) for each in services if not each.memory
    ]
    if not limited and sum(reserved) <= UNSTATED_MIB:
        return None
    return sum(limited) + sum(reserved) + len(reserved) * UNSTATED_MIB


def stated_cpus(limits: Limits) -> float:
    return limits.cpus or max(limits.cpu_quota or 0, 0) / (limits.cpu_period or 100_000)


def allocation_for(config: SlurmConfig, environment: Mapping[str, str]) -> str | None:
    """The job that we run in, if samples are to be its steps."""
    # A step would ignore another partition or account, so those get jobs of their own.
    wanted = {"SLURM_JOB_PARTITION": config.partition, "SLURM_JOB_ACCOUNT": config.account}
    if any(value not in (None, environment.get(name)) for name, value in wanted.items()):
        return None
    return environment.get("SLURM_JOB_ID") or None


def client_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT_VARIABLES
        or not name.startswith(("SLURM_", "SRUN_", "SQUEUE_", "SCANCEL_"))
    }


def srun_environment() -> dict[str, str]:
    # A command that runs out of memory must not take the job with it. Before Slurm 24.11, which
    # brought OOMKillStep, srun refuses the option and ignores the variable.
    return client_environment() | {"SLURM_OOM_KILL_STEP": "0"}


def check_extra_arguments(arguments: tuple[str, ...]) -> None:
    for argument in arguments:
        if not argument.startswith("-") or argument in ("-", "--"):
            raise ConfigError(
                f"srun would take {argument!r} in srun_args for the program to run.",
                remedy='Give each option and its value as one string, like "--qos=high".',
            )
        name = argument[2:].partition("=")[0]
        abbreviates = any(option.startswith(name) for option in _RESERVED_OPTIONS)
        if abbreviates if argument[1] == "-" else argument[1] in _RESERVED_LETTERS:
            is_cluster = argument.startswith(("-M", "--clu"))
            raise ConfigError(
                f"srun_args cannot hold {argument!r}: dash-sandboxes decides that option.",
                remedy=OTHER_CLUSTER_REMEDY
                if is_cluster
                else "Remove it. SlurmConfig.time_limit sets the job's time.",
            )


def srun_arguments(
    config: SlurmConfig, resources: Resources, job_name: str, allocation: str | None
) -> list[str]:
    options = {
        "job-name": job_name,
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": resources.cpus,
        "time": math.ceil(config.time_limit / 60),
        "mem": resources.memory_mib and f"{resources.memory_mib}M",
        "gres": f"gpu:{resources.gpus}" if resources.gpus else None,
        "export": "ALL",
        "mpi": "none",
        "propagate": "NONE",  # a login node's ulimits are not meant for the sandbox
    }
    if allocation:
        # Unless it says otherwise, a step takes all of the job's memory and GPUs from the others.
        options |= {"jobid": allocation, "mem": options["mem"] or 0}
        options["gres"] = options["gres"] or "none"
    else:
        options |= {"partition": config.partition, "account": config.account}
    return [
        *(f"--{option}={value}" for option, value in options.items() if value is not None),
        *(["--exact"] if allocation else []),
        "--unbuffered",
        *config.srun_args,
        # An option that lacks its value takes the next word.
        *("--", sys.executable, "-P", "-m", f"{__package__}.node"),
    ]


def without_time(arguments: list[str]) -> list[str]:
    return [argument for argument in arguments if not argument.startswith("--time=")]
