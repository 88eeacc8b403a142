"""All that we use of Inspect beyond its public names.

Each is looked up when it is first needed, so one that Inspect has moved costs one feature.
"""

import functools
import os
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._runtime.logs import warn_once

_LIMIT = "the limit on sandboxes is left to Inspect, which starts each up to a second later"
_TASKS = "`dash-sandboxes images` cannot read a task"

# Each name, its module in `inspect_ai`, and what follows if it is not there.
NAMES = {
    "PrerequisiteError": ("_util.error", "this error comes with a traceback"),
    "effective_cpu_count": ("_util.cpu", "the limit on sandboxes ignores a CPU quota"),
    "get_or_create_semaphore": ("util._concurrency", _LIMIT),
    "register_sandbox_limiter": ("util._concurrency", _LIMIT),
    "load_tasks": ("_eval.loader", _TASKS),
    "parse_cli_config": ("_cli.util", _TASKS),
    "init_active_model": ("model._model", _TASKS),
    "resolve_sandbox": ("_eval.task.sandbox", _TASKS),
    "resolve_task_sandbox": ("_eval.loader", _TASKS),
    "registry_find": ("_util.registry", "a clash over the name podman is not noticed"),
    "sample_active": ("log._samples", _LIMIT),
    "sandbox_lifecycle_state": ("util._sandbox.lifecycle", _LIMIT),
    "sandbox_limiters": ("util._concurrency", _LIMIT),
    "sandbox_prebuilt": ("util._sandbox.environment", "--sandbox-prebuilt has no effect"),
    "task_run_dir": ("_eval.task.util", "a replaced sandbox config is not noticed"),
}


@functools.cache
def find(name: str) -> Any:
    """None, with one warning, if Inspect no longer has it."""
    module, loss = NAMES[name]
    try:
        return pkgutil.resolve_name(f"inspect_ai.{module}:{name}")
    except (ImportError, AttributeError):
        warn_once(f"This Inspect has no {module}.{name}, so {loss}. Upgrade dash-sandboxes.")
        return None


def ask(name: str, *args: object) -> Any:
    """What that function gives, or None if it is gone."""
    function = find(name)
    return function and function(*args)


def unqualified(name: str) -> str:
    """Inspect may put the package before a provider's name."""
    return name.rpartition("/")[2]


def cpu_count() -> int:
    return ask("effective_cpu_count") or os.cpu_count() or 1


def can_share_limit() -> bool:
    return all(find(name) for name, (_, loss) in NAMES.items() if loss == _LIMIT)


def can_load_tasks() -> bool:
    return all(find(name) for name, (_, loss) in NAMES.items() if loss == _TASKS)


async def share_limit(provider: str, limit: Any) -> Any:
    """Put `limit` where Inspect's status and `ctl config` look, and give it back.

    If one is there already, such as the user's `max_sandboxes`, give that instead.
    """
    for name, semaphore in ask("sandbox_limiters").items():
        if unqualified(name) == provider:
            return getattr(semaphore, "_limiter", None)
    key = f"sandboxes/{provider}"
    create = find("get_or_create_semaphore")
    semaphore = await create(provider, limit.limit, key, True, resizable=True)
    semaphore._limiter = limit
    ask("register_sandbox_limiter", provider, semaphore)
    return limit


def first_provider_named(name: str) -> Any:
    """The one that Inspect prefers, or None."""

    def matches(info: Any) -> bool:
        return bool(info.type == "sandboxenv" and unqualified(info.name) == name)

    return next(iter(ask("registry_find", matches) or ()), None)


def keeps_sandboxes() -> bool:
    """From `sample_init`: whether --no-sandbox-cleanup is on.

    Inspect says so only at the end of a run, which one that is killed never reaches.
    """
    return _locals_of("sandboxenv_context").get("cleanup") is False


def limits_sample() -> bool:
    """From `sample_init`: whether Inspect has a limit, maybe on a provider that calls ours."""
    return _locals_of("sandboxenv_context").get("max_sandboxes") is not None


def task_being_resolved() -> tuple[Any, Path]:
    """From `config_files`: the task, or None, and the folder that Inspect is about to search."""
    task = _locals_of("resolve_task_sandbox").get("task")
    folder = ask("task_run_dir", task) if task else None
    return (task, Path(folder)) if folder else (None, Path())


def _locals_of(function: str) -> Mapping[str, Any]:
    """Of the call in Inspect that led here. Empty if Inspect has changed; callers do without."""
    frame = sys._getframe().f_back
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == function and module.startswith("inspect_ai."):
            return frame.f_locals
        frame = frame.f_back
    return {}
