"""Finds the sandboxes of an Inspect task without running it."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from inspect_ai import Task
from inspect_ai.model import GenerateConfig, get_model

from .._engines import ENGINES
from .._errors import ConfigError, SandboxError, UnsupportedError
from .._loading.resolve import Resolved
from .._model.configs import config_type_of
from .private_names import ask, can_load_tasks, find, unqualified
from .samples import Coming, sandboxes_of

_PODMAN = "dash-podman"


def sandboxes_of_task(spec: str, arguments: Sequence[str], provider: str | None) -> list[Resolved]:
    """Those that `inspect eval SPEC -T ... --sandbox PROVIDER` would start."""
    by_engine: dict[str, list[Coming]] = defaultdict(list)
    for task in _load(spec, arguments):
        if engine := provider or _engine_of(task):
            by_engine[engine] += asyncio.run(_samples_of(task, engine, of_all=bool(provider)))
    found = [
        resolved
        for engine, samples in by_engine.items()
        for resolved, _ in sandboxes_of(samples, config_type_of(engine), _raise)
    ]
    if not found:
        raise ConfigError(
            f"No sample of {spec} has a sandbox.",
            remedy="Give --provider, if you run it with --sandbox.",
        )
    return found


def _raise(error: SandboxError) -> None:
    raise error


def _load(spec: str, arguments: Sequence[str]) -> list[Task]:
    if not can_load_tasks():
        raise UnsupportedError(
            "This Inspect's tasks cannot be read.", remedy="Name their images or files instead."
        )
    # A task may ask for the run's model as it is made.
    ask("init_active_model", get_model("mockllm/model"), GenerateConfig())
    file, at, name = spec.partition("@")
    try:
        # Inspect takes it for a pattern, which must be relative.
        relative = os.path.relpath(file) + at + name if Path(file).is_absolute() else spec
        tasks: list[Task] = ask("load_tasks", [relative], ask("parse_cli_config", arguments, None))
    except Exception as error:  # the task's own code may raise anything
        problem = f"Cannot load the task {spec}: {type(error).__name__}: {error}"
        raise ConfigError(problem, remedy="Check its name and its -T arguments.") from error
    if not tasks:
        raise ConfigError(
            f"There is no task at {spec}.", remedy="Name it as you would to `inspect eval`."
        )
    return tasks


def _types_in(task: Task) -> list[str]:
    specs = filter(None, (task.sandbox, *(sample.sandbox for sample in task.dataset)))
    return [unqualified(spec.type) for spec in specs]


def _engine_of(task: Task) -> str:
    """Podman stands in for Docker and the like. With no sandbox anywhere, it is none."""
    kinds = [kind for kind in _types_in(task) if kind != "local"]
    return next((kind for kind in kinds if kind in ENGINES), "podman" if kinds else "")


async def _samples_of(task: Task, engine: str, *, of_all: bool) -> list[Coming]:
    """With `of_all`, those that declare no sandbox get one too, as under --sandbox."""
    # Inspect carries more of a task's config over if the type is spelled as the task spells it.
    is_dash = engine == "podman" and _PODMAN in _types_in(task)
    sandbox = ask("resolve_task_sandbox", task, _PODMAN if is_dash else engine)
    resolve, folder = find("resolve_sandbox"), ask("task_run_dir", task)
    return [
        Coming(
            (await resolve(sandbox, sample, task.name, task_dir=folder)).config,
            {**(sample.metadata or {}), "__sample_id__": sample.id or number},
        )
        for number, sample in enumerate(task.dataset, 1)
        if of_all or ((spec := task.sandbox or sample.sandbox) and spec.type != "local")
    ]
