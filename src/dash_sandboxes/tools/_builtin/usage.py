"""What a core's containers use, and what they were given."""

import contextlib
import dataclasses
from typing import Any

from ..._core.sandbox import session_of
from ..._core.usage import usage_of
from ..._errors import SandboxLostError
from ..._library.sandbox import cgroup_stats
from ..._runtime.tasks import finish_all
from .._context import Context
from .._folder import Folder
from .._launcher import MIB
from .._refusals import Reply
from .._registry import Arguments, tool

_FIGURES = ("memory_bytes", "cpu_seconds", "pids")
_DETACHED_SHOWN = 32


async def _measure(folder: Folder | None) -> dict[str, Any]:
    if folder is None:
        return {"status": "stopped", "usage": None}
    try:
        # The engine gives figures for a container that has exited, too.
        await folder.box.stat("/")
        by_cgroup = await cgroup_stats(folder.box)
        stats = by_cgroup or await usage_of(session_of(folder.box))
    except SandboxLostError:
        return {"status": "lost", "usage": None}
    source = "cgroup" if by_cgroup else "proc"
    return {"status": "running", "usage": dataclasses.asdict(stats), "measured_by": source}


async def _measure_all(context: Context) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    if context.source.is_given:  # it runs, whether or not a call has needed it
        await context.workspace()
    environments = list(context.environments.by_name.values())
    with contextlib.ExitStack() as held:
        for each in context.environments.running():
            held.enter_context(context.environments.use(each.name))
        workspace, *others = await finish_all(
            _measure(context.started_workspace),
            *(_measure(each.folder if each.running else None) for each in environments),
        )
    return workspace, {
        each.name: figures | {"detached": [c.describe() for c in each.detached[-_DETACHED_SHOWN:]]}
        for each, figures in zip(environments, others, strict=True)
    }


def _running(*containers: dict[str, Any]) -> list[dict[str, Any]]:
    return [each["usage"] for each in containers if each["status"] == "running"]


def _total(usages: list[dict[str, Any]], figure: str) -> Any:
    return sum(usage[figure] for usage in usages)


@tool("sandbox.env.dashboard")
async def dashboard(context: Context, args: Arguments) -> Reply:
    """Show each environment's state, detached commands and measured use, and the snapshots."""
    workspace, environments = await _measure_all(context)
    usages = _running(workspace, *environments.values())
    return {
        "result": {
            "usage": {"containers": len(usages), **{key: _total(usages, key) for key in _FIGURES}},
            "workspace": workspace,
            "environments": environments,
            "snapshots": sorted(context.environments.snapshots),
        }
    }


@tool("sandbox.env.resources")
async def resources(context: Context, args: Arguments) -> Reply:
    """Show the memory that the running containers were given and use, and the room for more."""
    workspace, environments = await _measure_all(context)
    usages = _running(workspace, *environments.values())
    used = _total(usages, "memory_bytes")
    limits = [context.source.memory_limit for _ in _running(workspace)]
    limits += [context.launcher.memory_limit for _ in _running(*environments.values())]
    is_limited = all(limits or [context.source.memory_limit])
    provisioned = round(sum(filter(None, limits)) / MIB) if is_limited else None
    enforced = [bool(usage["memory_limit_bytes"]) for usage in usages]
    return {
        "result": {
            "sandbox_provisioned_memory_mb": provisioned,
            "memory_used_mb": round(used / MIB, 1),
            "memory_limits_enforced": all(enforced) if enforced else None,
            "running_environments": len(_running(*environments.values())),
            "max_environments": context.policy.max_environments,
        }
    }
