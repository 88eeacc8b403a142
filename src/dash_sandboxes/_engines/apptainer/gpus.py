"""NVIDIA's devices and driver in a sandbox."""

import os
from pathlib import Path

from ..._errors import UnsupportedError
from ..._model.project import Service
from ..._runtime.logs import warn_once
from ..._runtime.processes import run_process
from .commands import LIBRARIES, InstanceCommands

# So that the driver stays known when a package's installation runs ldconfig.
LOADER_SETTINGS = "/etc/ld.so.conf.d/00-nvidia-driver.conf"


def require_driver() -> None:
    # With no driver, --nv only warns.
    if not Path("/dev/nvidiactl").exists():
        raise UnsupportedError(
            f"The sandbox asks for gpus, and {os.uname().nodename} has no NVIDIA driver.",
            remedy="Run it on a machine that has one, or remove the request.",
        )


def variables(service: Service) -> dict[str, str]:
    """The service's own, and what CUDA needs."""
    values = _visible(service) | dict(service.environment)
    if service.gpus and "LD_LIBRARY_PATH" in values:
        values["LD_LIBRARY_PATH"] = f"{values['LD_LIBRARY_PATH']}:{LIBRARIES}".removeprefix(":")
    return values


def _visible(service: Service) -> dict[str, str]:
    """--nv shows every device that we can open, so CUDA is told which ones to use."""
    chosen: list[str] = []
    allowed = [name for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
    for gpus in service.gpus:
        if gpus.ids:
            chosen += gpus.ids
        else:
            chosen += allowed[: gpus.count] or map(str, range(gpus.count or 0))
    return {"CUDA_VISIBLE_DEVICES": ",".join(dict.fromkeys(chosen))} if chosen else {}


async def register_driver(commands: InstanceCommands) -> None:
    """Put it in the loader's cache, as under Docker.

    Apptainer only adds it to LD_LIBRARY_PATH, which any command may replace.
    """
    argv = commands.guest("0", "init", "--", "/sbin/ldconfig", "-X", LIBRARIES)
    if not (done := await run_process(*argv, env=commands.env)).ok:
        warn_once(
            "A command that replaces LD_LIBRARY_PATH will not find the GPU's driver, because the "
            f"image's ldconfig failed ({done.error_text}). Keep {LIBRARIES} in that variable."
        )
