"""The limits of this process that a sandbox would inherit, and that Docker gives no container."""

import resource
from collections.abc import Collection

from .._model.checks import Check
from .._runtime.logs import not_enforced

REMEDY = (
    "Lift them with `ulimit` before the eval starts, or run it where they are not set. "
    "In a Slurm job they are the site's, and VSizeFactor ties address space to the job's memory."
)
# By the name under a compose file's `ulimits`: what it limits, its unit and that unit's size.
_KINDS = {
    "cpu": ("CPU time (ulimit -t)", "s", 1),
    "as": ("address space (ulimit -v)", "MiB", 1 << 20),
    "data": ("data (ulimit -d)", "MiB", 1 << 20),
    "fsize": ("file size (ulimit -f)", "MiB", 1 << 20),
}


def inherited(asked: Collection[str] = ()) -> str | None:
    found = []
    for name, (what, unit, size) in _KINDS.items():
        soft, _ = resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))
        if soft != resource.RLIM_INFINITY and name not in asked:
            found.append(f"{soft / size:,.0f} {unit} of {what}")
    return f"each command is limited to {', '.join(found)}" if found else None


def warn_of_inherited(asked: Collection[str] = ()) -> None:
    if limits := inherited(asked):
        not_enforced(f"On this host {limits}, which the task did not ask for. {REMEDY}")


def check() -> Check:
    if limits := inherited():
        return Check("ulimit", "warn", limits, REMEDY)
    return Check("ulimit", "ok", "commands inherit no limit on CPU time, memory or file size")
