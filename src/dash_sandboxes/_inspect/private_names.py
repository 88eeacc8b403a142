"""All that we use of Inspect beyond its public names."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from inspect_ai._eval.task.util import task_run_dir
from inspect_ai._util.cpu import effective_cpu_count
from inspect_ai._util.error import PrerequisiteError
from inspect_ai._util.registry import registry_find
from inspect_ai.log._samples import ActiveSample, sample_active
from inspect_ai.util._sandbox.environment import HostMapping, PortMapping, sandbox_prebuilt
from inspect_ai.util._sandbox.lifecycle import sandbox_lifecycle_state
from inspect_ai.util._sandbox.registry import registry_match_sandboxenv

__all__ = [
    "ActiveSample",
    "HostMapping",
    "PortMapping",
    "PrerequisiteError",
    "effective_cpu_count",
    "keeps_sandboxes",
    "providers_named",
    "sample_active",
    "sandbox_lifecycle_state",
    "sandbox_prebuilt",
    "task_being_resolved",
]


def providers_named(name: str) -> list[Any]:
    """In the order in which Inspect prefers them."""
    return registry_find(registry_match_sandboxenv(name))


def keeps_sandboxes() -> bool:
    """From `sample_init`: whether --no-sandbox-cleanup is on.

    Inspect says so only at the end of a run, which one that is killed never reaches.
    """
    return _locals_of("sandboxenv_context").get("cleanup") is False


def task_being_resolved() -> tuple[Any, Path]:
    """From `config_files`: the task, or None, and the folder that Inspect is about to search."""
    task = _locals_of("resolve_task_sandbox").get("task")
    return task, Path(task_run_dir(task) if task else ".")


def _locals_of(function: str) -> Mapping[str, Any]:
    """Of the call in Inspect that led here. Empty if Inspect has changed; callers do without."""
    frame = sys._getframe().f_back
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith("inspect_ai."):
            return frame.f_locals
        frame = frame.f_back
    return {}
