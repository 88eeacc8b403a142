"""Each package here is an engine, named like its config's `provider`. It has three modules:

- `engine`, with `async def open_engine(config) -> Engine`;
- `inventory`, which is an `Inventory`;
- `checks`, with `async def run_checks() -> list[Check]`, for `doctor`, and `NAMES`: the checks
  that a good host shows. One that is left out is shown as skipped.
"""

from __future__ import annotations

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .._model.configs import ContainerConfig
    from .._model.engine import Engine

ENGINES = tuple(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


def engine_module(provider: str, part: str) -> Any:
    return importlib.import_module(f"{__name__}.{provider}.{part}")


async def open_engine(config: ContainerConfig) -> Engine[Any]:
    """The engine that `config` is for. Each probes its host once a process."""
    engine: Engine[Any] = await engine_module(config.provider, "engine").open_engine(config)
    return engine
