"""The Podman engine. The reaper imports this package, so the rest of it loads on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import Capabilities, Container, Engine

if TYPE_CHECKING:
    from ..._model.configs import ContainerConfig

CAPABILITIES = Capabilities(
    several_services=True,
    builds=True,
    other_users=True,
    reopen=True,
    limits=True,
    snapshots=True,
    stats=True,
    streams=True,
    shell=True,
)


async def open_engine(config: ContainerConfig) -> Engine:
    from .engine import PodmanEngine

    return await PodmanEngine.open(getattr(config, "runtime", None))


async def attach(container_id: str, working_dir: str) -> Container:
    """A container that is already running. We copy the guest in, and never remove it."""
    from .attaching import attach_to

    return await attach_to(container_id, working_dir)
