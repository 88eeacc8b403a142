"""The Apptainer engine: a sample is one instance, with a writable layer of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import Capabilities, Engine

if TYPE_CHECKING:
    from ..._model.configs import ContainerConfig

CAPABILITIES = Capabilities(
    builds=True, other_users=True, reopen=True, limits=True, streams=True, shell=True
)


async def open_engine(config: ContainerConfig) -> Engine:
    from .engine import shared_engine  # the reaper imports this package, and needs none of that

    return shared_engine()
