"""For `doctor`: starts a sandbox that needs no image, since the guest needs nothing from one."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

from .._errors import EngineError, host_errors
from .._model.engine import Container, Deployment, Identity
from .._model.project import Attachment, Limits, Network, Project, Service
from .._runtime.paths import cache_dir
from .._runtime.tasks import shielded
from .engine import Engine
from .shelves import lone_claim

_NO_LIMITS = Limits()


@contextlib.asynccontextmanager
async def trial_sandbox(
    engine: Engine[Any],
    limits: Limits = _NO_LIMITS,
    *,
    image: str | None = None,
    online: bool = False,
    filtered: bool = False,
) -> AsyncIterator[Deployment]:
    """It has started, and its guest has spoken. With no `image`, its root is an empty folder."""
    if image is None:
        folder = cache_dir("empty-image")
        with host_errors(f"write to {folder}"):
            (folder / "etc").mkdir(exist_ok=True)
        image = str(folder)
    networks = {"default": Network()} if online else {}
    service = Service(
        name="default",
        image=image,
        entrypoint=(),
        idle=True,
        network_mode=None if online else "none",
        networks=dict.fromkeys(networks, Attachment()),
        limits=limits,
    )
    hosts, unheard = () if filtered else None, list[str]().append
    project = Project(services={"default": service}, networks=networks, allow_hosts=hosts)
    identity = Identity(name=f"doctor-{os.urandom(6).hex()}")
    with contextlib.closing(lone_claim()) as claim:
        deployment = await engine.deploy(await engine.prepare(project, claim), identity, unheard)
        try:
            await _hear_from_guest(await deployment.start(service.name))
            yield deployment
        finally:
            await shielded(deployment.remove())


async def _hear_from_guest(container: Container) -> None:
    for stdio in (False, True):  # as a session does, since SELinux may withhold a passed socket
        stream, greeting = await container.open_stream(None, stdio=stdio), b""
        with stream.socket, contextlib.suppress(OSError):  # a timeout is one too
            stream.socket.setblocking(False)
            reading = asyncio.get_running_loop().sock_recv(stream.socket, 64)
            greeting = await asyncio.wait_for(reading, 60)
        said = await stream.finish()
        if greeting:
            return
        if said:
            break
    raise EngineError(f"A sandbox started, but nothing can run in it: {said or 'no reason given'}")
