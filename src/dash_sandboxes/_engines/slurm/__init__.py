"""The Slurm engine: each sample is a job, whose node program runs another engine for us.

session <-> link <-> srun <-> Slurm <-> node program <-> Apptainer or Podman <-> guest
"""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING

from .. import Capabilities, Engine, capabilities

if TYPE_CHECKING:
    from ..._model.configs import ContainerConfig

# What can be relayed. A snapshot would stay in the store of a node that we have left.
CAPABILITIES = Capabilities(
    several_services=True,
    builds=True,
    other_users=True,
    reopen=True,
    limits=True,
    stats=True,
    streams=True,
    shell=True,
)


def capabilities_with(engine: str) -> Capabilities:
    """The node's engine refuses the rest."""
    inner = dataclasses.asdict(capabilities(engine))
    return Capabilities(
        **{name: can and getattr(CAPABILITIES, name) for name, can in inner.items()}
    )


async def open_engine(config: ContainerConfig) -> Engine:
    from ..._model.configs import SlurmConfig
    from .engine import SlurmEngine

    assert isinstance(config, SlurmConfig)
    return SlurmEngine(config)
