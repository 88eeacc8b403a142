"""Each package but those in `_SHARED` is an engine, named like its config's `provider`. It has:

- `engine`, with `async def open_engine(config) -> Engine`;
- `unsupported`, if it cannot run every project, with `def require_support(project)`;
- `bundling`, which is a `Bundling`, unless it takes its images from another engine;
- `inventory`, which is an `Inventory`;
- `checks`, with `async def run_checks() -> list[Check]`, for `doctor`, and `NAMES`: the checks
  that a good host shows. One that is left out is shown as skipped.
"""

from __future__ import annotations

import importlib
import importlib.util
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._model.configs import ContainerConfig
    from .._model.project import Project
    from .engine import Bundling, Engine

_SHARED = ("observing", "worker")
ENGINES = tuple(
    each.name for each in pkgutil.iter_modules(__path__) if each.ispkg and each.name not in _SHARED
)


def engine_module(provider: str, part: str) -> Any:
    return importlib.import_module(f"{__name__}.{provider}.{part}")


def require_support(provider: str, project: Project) -> None:
    """Raise `UnsupportedError` for what the provider could not run on any host."""
    if importlib.util.find_spec(f"{__name__}.{provider}.unsupported"):
        engine_module(provider, "unsupported").require_support(project)


def bundling_for(config: ContainerConfig) -> Bundling:
    engine = getattr(config, "engine", config.provider)
    bundling: Bundling = engine_module("podman" if engine == "oci" else engine, "bundling")
    return bundling


async def open_engine(config: ContainerConfig) -> Engine[Any]:
    """The engine that `config` is for. Each probes its host once a process."""
    engine: Engine[Any] = await engine_module(config.provider, "engine").open_engine(config)
    return engine
