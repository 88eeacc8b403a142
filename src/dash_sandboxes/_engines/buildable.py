"""Refuses a Dockerfile before any image is fetched. Podman builds for every engine."""

import asyncio
import contextlib
from typing import Any

from .._errors import SandboxError
from .._model.project import Project
from .engine import Engine
from .podman import builds
from .podman.host import probe
from .shelves import lone_claim


async def require_buildable(engine: Engine[Any], project: Project) -> None:
    for service in project.builds:
        try:
            await asyncio.to_thread(builds.require_buildable, service, await probe())
        except SandboxError:  # the engine refuses it too, unless a bundle has brought its image
            with contextlib.closing(lone_claim()) as claim:
                await engine.fetch(Project(services={service.name: service}), claim)
