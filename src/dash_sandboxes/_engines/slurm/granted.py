"""On a node: fits a service to what Slurm gave the job."""

import dataclasses
import os

from ..._model.project import Gpus, Service
from ..._runtime.memory import memory_ceiling
from .request import Resources


def fit(service: Service, engine: str, resources: Resources) -> Service:
    if service.gpus:
        # Apptainer follows CUDA_VISIBLE_DEVICES. Podman needs the node's own numbers.
        granted = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS") or ""
        ids = tuple(filter(None, granted.split(","))) if engine == "podman" else ()
        gpus = Gpus(driver=service.gpus[0].driver, ids=ids, count=resources.gpus)
        service = dataclasses.replace(service, gpus=(gpus,))
    if engine != "apptainer":
        return service
    # Apptainer's processes stay in the job, so what Slurm enforces it need not, and seldom can.
    limits = service.limits
    if resources.memory_mib and memory_ceiling() <= resources.memory_mib << 20:
        limits = dataclasses.replace(limits, memory=None, memory_reservation=None)
    granted_cpus = int(os.environ.get("SLURM_CPUS_ON_NODE") or 0)
    if len(os.sched_getaffinity(0)) <= max(resources.cpus, granted_cpus):
        limits = dataclasses.replace(limits, cpus=None)
    return dataclasses.replace(service, limits=limits)
