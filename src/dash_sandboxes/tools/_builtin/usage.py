"""What a core's containers use, and what they were given."""

from __future__ import annotations

import asyncio
import contextlib
import dataclasses
import mmap
from typing import Any

from ..._engines import Stats
from ..._errors import SandboxLostError, UnsupportedError
from ..._library import Sandbox
from .._context import Context
from .._folder import Folder
from .._launcher import MIB
from .._refusals import Reply
from .._registry import Arguments, tool

_FIGURES = ("memory_bytes", "cpu_seconds", "pids")
_DETACHED_SHOWN = 32
_TICKS_PER_SECOND = 100


async def _measure(folder: Folder | None) -> dict[str, Any]:
    if folder is None:
        return {"status": "stopped", "usage": None}
    try:
        # The engine gives figures for a container that has exited, too.
        await folder.box.stat("/")
        try:
            stats, source = await folder.box.stats(), "cgroup"
        except UnsupportedError:
            stats, source = await _add_up_processes(folder.box), "proc"
    except SandboxLostError:
        return {"status": "lost", "usage": None}
    return {"status": "running", "usage": dataclasses.asdict(stats), "measured_by": source}


async def _add_up_processes(box: Sandbox) -> Stats:
    """For a container with no cgroup of its own, such as a rootless one under cgroups v1."""
    pages = ticks = threads = 0
    for entry in await box.list_dir("/proc"):
        if not entry.name.isdigit():
            continue
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            stat = await box.read_file(f"/proc/{entry.name}/stat", text=False)
            # The fields after the name, which may hold anything. See proc_pid_stat(5).
            fields = stat.rpartition(b")")[2].split()
            ticks += sum(map(int, fields[11:15]))  # its own, and its ended children's
            threads += int(fields[17])
            pages += int(fields[21])
    return Stats(
        memory_bytes=pages * mmap.PAGESIZE,
        memory_limit_bytes=None,
        cpu_seconds=ticks / _TICKS_PER_SECOND,
        pids=threads,
    )


async def _measure_all(context: Context) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    environments = list(context.environments.by_name.values())
    with contextlib.ExitStack() as held:
        for each in context.environments.running():
            held.enter_context(context.environments.use(each.name))
        workspace, *others = await asyncio.gather(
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
    limit, used = context.launcher.memory_limit, _total(usages, "memory_bytes")
    enforced = [bool(usage["memory_limit_bytes"]) for usage in usages]
    return {
        "result": {
            "sandbox_provisioned_memory_mb": round(limit * len(usages) / MIB) if limit else None,
            "memory_used_mb": round(used / MIB, 1),
            "memory_limits_enforced": all(enforced) if enforced else None,
            "running_environments": len(_running(*environments.values())),
            "max_environments": context.policy.max_environments,
        }
    }
