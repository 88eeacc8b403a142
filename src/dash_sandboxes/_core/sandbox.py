"""A project that has been started: its services, each with a session."""

from __future__ import annotations

import asyncio
import contextlib
import re
import secrets
from collections.abc import Iterator

from .._channel.session import GuestSession
from .._engines import BuildMode, Container, Deployment, Engine, Identity, Progress, capabilities
from .._errors import EngineError, SandboxError
from .._loading.resolve import Resolved
from .._model import endpoints
from .._model.project import Service
from .._runtime.logs import logger, warn_once
from .._runtime.loop import uninterrupted
from .startup import StartedService, start_services


def unique_name(prefix: str) -> str:
    """In the shape of the names that Inspect's Docker provider gives its projects."""
    safe = re.sub(r"[^a-z0-9_]+", "-", prefix.lower()).strip("-_") or "sandbox"
    return f"{safe}-i{secrets.token_hex(8)}"


@contextlib.contextmanager
def host_faults() -> Iterator[None]:
    """A host's OSError or TimeoutError must not pass for one from inside the sandbox."""
    try:
        yield
    except OSError as error:
        raise EngineError(f"The host could not run the sandbox: {error!r}") from error


async def prepare(engine: Engine, resolved: Resolved, build: BuildMode, progress: Progress) -> None:
    for warning in resolved.project.warnings:
        warn_once(warning)
    with host_faults():
        await engine.prepare(resolved.project, build=build, progress=progress)


class RunningProject:
    def __init__(self, resolved: Resolved, identity: Identity, deployment: Deployment) -> None:
        self.resolved = resolved
        self.identity = identity
        self.services: dict[str, StartedService[GuestSession]] = {}
        self._deployment = deployment
        self._sessions: list[GuestSession] = []

    @classmethod
    async def start(
        cls,
        engine: Engine,
        resolved: Resolved,
        identity: Identity,
        *,
        build: BuildMode = "auto",
        progress: Progress = logger.info,
    ) -> RunningProject:
        """If it fails or is cancelled, it leaves nothing."""
        await prepare(engine, resolved, build, progress)
        project = resolved.project
        with host_faults():
            running = cls(resolved, identity, await engine.deploy(project, identity, progress))
            try:
                running.services = await start_services(
                    project, running._deployment, running._open_session, progress
                )
            except BaseException:
                try:
                    await running.remove()
                except SandboxError as error:  # it must not hide why the start failed
                    logger.warning("%s", error)
                raise
        return running

    async def close_sessions(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions))

    async def remove(self) -> None:
        await uninterrupted(self._end(keep=False))

    async def keep(self) -> None:
        await uninterrupted(self._end(keep=True))

    async def _end(self, *, keep: bool) -> None:
        with host_faults():
            try:
                await self.close_sessions()
            finally:
                await (self._deployment.keep() if keep else self._deployment.remove())

    def _open_session(self, service: Service, container: Container) -> GuestSession:
        config, project = self.resolved
        is_default = service.name == project.default
        session = GuestSession(
            container,
            reopen=capabilities(config.provider).reopen,
            tunnels=endpoints.tunnels(config.endpoints) if is_default else (),
            owns_working_dir=service.fallback_working_dir != "/",
        )
        self._sessions.append(session)
        return session
