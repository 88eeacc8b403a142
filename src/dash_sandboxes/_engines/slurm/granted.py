"""On a node: fits a service to what Slurm gave the job, and says where that is a limit."""

import dataclasses
import os
from collections.abc import Collection

import psutil

from ..._model.project import Gpus, Service
from ..._runtime.logs import not_enforced, warn_once
from ..._runtime.memory import memory_ceiling
from ..podman.host import probe
from .request import Resources, stated_cpus

REMEDY = (
    "Give SlurmConfig the `cpus` and `memory` that the task needs, or give each service of its "
    "compose file `cpus` and `mem_limit`."
)
_NAMES = {"cpus": "CPUs", "memory": "memory"}


async def fit(service: Service, engine: str, resources: Resources) -> Service:
    if service.gpus:
        # Apptainer follows CUDA_VISIBLE_DEVICES. Podman needs the node's own numbers.
        granted = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS") or ""
        ids = tuple(filter(None, granted.split(","))) if engine == "podman" else ()
        gpus = Gpus(driver=service.gpus[0].driver, ids=ids, count=resources.gpus)
        service = dataclasses.replace(service, gpus=(gpus,))
    if resources.sandboxes > 1 or not await _leaves_limits_to_job(engine):
        return service
    limits, ceiling = service.limits, memory_ceiling()
    if resources.memory_mib and ceiling <= resources.memory_mib << 20:
        limits = dataclasses.replace(limits, memory=None)
    if (limits.memory_reservation or 0) <= ceiling < psutil.virtual_memory().total:
        limits = dataclasses.replace(limits, memory_reservation=None)
    if _is_held_to_its_cpus(resources.cpus):
        limits = dataclasses.replace(limits, cpus=None)
    return dataclasses.replace(service, limits=limits)


async def _leaves_limits_to_job(engine: str) -> bool:
    """Its processes stay in the job, so what Slurm enforces it need not, and seldom can."""
    return engine == "apptainer" or (engine == "oci" and not (await probe()).controllers)


def _is_held_to_its_cpus(asked: int) -> bool:
    """Slurm rounds a request up to whole cores."""
    return len(os.sched_getaffinity(0)) <= max(asked, int(os.getenv("SLURM_CPUS_ON_NODE") or 0))


def enforced(asked_cpus: int = 1) -> dict[str, str]:
    """The "cpus" and "memory" that this job is held to, where that is less than the node has."""
    found, cpus = {}, len(os.sched_getaffinity(0))
    if _is_held_to_its_cpus(asked_cpus) and cpus < (os.cpu_count() or 0):
        found["cpus"] = f"{cpus} of the node's CPUs"
    if (ceiling := memory_ceiling()) < psutil.virtual_memory().total:
        found["memory"] = f"{int(ceiling) >> 20:,} MiB of memory"
    return found


def warn_of_unasked(services: Collection[Service], resources: Resources) -> None:
    """Under Docker, a service that states no limit has the whole machine."""
    is_stated = {
        "cpus": all(stated_cpus(each.limits) for each in services),
        "memory": all(each.limits.memory for each in services),
    }
    unasked = [text for kind, text in enforced(resources.cpus).items() if not is_stated[kind]]
    if resources.sandboxes > 1 and not all(is_stated.values()):
        shared = " and ".join(name for kind, name in _NAMES.items() if not is_stated[kind])
        held = f", which Slurm holds to {' and '.join(unasked)}" if unasked else ""
        (not_enforced if unasked else warn_once)(
            f"Up to {resources.sandboxes} sandboxes share a job's {shared}{held}, since the task "
            f"states no amount. One sample can then slow or starve the others. {REMEDY}"
        )
    elif unasked:
        not_enforced(
            f"Slurm holds a sample's job to {' and '.join(unasked)}, which the task did not ask "
            f"for. A command that is slowed or killed by that counts against the model. {REMEDY}"
        )


def warn_of_forks(*, has_gpus: bool) -> None:
    """For more than the job has asked for."""
    if has_gpus:  # `per_job` is refused then
        not_enforced(
            "Forks share their parent's job, with its GPUs, CPUs and memory. Ask for enough for "
            "all of them in SlurmConfig.srun_args."
        )
    elif held := enforced():
        not_enforced(
            f"Forks share their parent's job, which Slurm holds to {' and '.join(held.values())}. "
            "Set SlurmConfig.per_job to the number of sandboxes that are to run in it at once."
        )
