"""On a node: what `doctor` finds there."""

import json
import shutil
import sys

from ..._model.checks import Check
from ..._runtime.processes import run_process
from . import granted

_SECONDS = 120


def job_limits() -> Check:
    if not (held := granted.enforced()):
        detail = "this node does not hold a job to its memory or CPUs"
        fix = "Its administrator can use task/cgroup, with ConstrainRAMSpace and ConstrainCores."
        return Check("Limits", "warn", detail, fix)
    detail = f"a task that sets no limits is held to {' and '.join(held.values())}"
    if "memory" not in held:
        detail += ", and a job is not held to its memory"
    return Check("Limits", "warn", detail, granted.REMEDY)


async def engine_checks(engine: str) -> list[Check] | None:
    """Our own `doctor`, run as a sample's engine would be. None if the node lacks the engine."""
    if not shutil.which("podman" if engine == "oci" else engine):
        return None
    doctor = (sys.executable, "-P", "-m", "dash_sandboxes._cli", "doctor", "--json")
    done = await run_process(*doctor, f"--provider={engine}", timeout=_SECONDS)
    try:
        return [Check(**check) for check in json.loads(done.stdout)["checks"]]
    except ValueError:
        fix = f"Run `srun dash-sandboxes doctor --provider {engine}`."
        return [Check("doctor", "fail", done.error_text, fix)]
