"""A library sandbox's life, from start to stop. Its coroutines run on the private loop."""

from __future__ import annotations

import asyncio
import os
from dataclasses import replace
from typing import Literal

from .._core.sandbox import RunningProject, host_faults, unique_name
from .._engines import Container, Engine, Identity, Snapshot, capabilities, open_engine
from .._errors import ConfigError, NotRunningError, SandboxError, UnsupportedError
from .._loading.resolve import Resolved
from .._model.configs import BridgeConfig
from .._model.session import Session
from .._runtime.logs import logger
from .._runtime.loop import background, uninterrupted

Status = Literal["created", "starting", "running", "stopped", "failed"]


class Life:
    def __init__(self, plan: Resolved | BridgeConfig) -> None:
        self.plan = plan
        self.config = plan if isinstance(plan, BridgeConfig) else plan.config
        self.default = "default" if isinstance(plan, BridgeConfig) else plan.project.default
        self.id = unique_name("dash")
        self.status: Status = "created"
        self.sessions: dict[str, Session] = {}
        self.pid = os.getpid()
        self._running: RunningProject | None = None
        self._starting: asyncio.Task[None] | None = None
        self._stopping = asyncio.Lock()
        self._own_snapshots: list[Snapshot] = []

    def session(self, service: str) -> Session:
        if self.status != "running" or self.pid != os.getpid():
            raise self._not_running()
        if service not in self.sessions:
            raise ConfigError(
                f"There is no running service named {service!r}.",
                remedy=f"The services are: {', '.join(self.sessions)}.",
            )
        return self.sessions[service]

    def container(self, service: str, feature: Literal["snapshots", "stats"]) -> Container:
        self.session(service)
        if not self._running or not getattr(capabilities(self.config.provider), feature):
            raise UnsupportedError(
                f"The {self.config.provider} sandbox has no {feature}.",
                remedy="Use Podman for that.",
            )
        return self._running.services[service].container

    async def start(self, force_build: bool = False) -> None:
        if self.status == "stopped":
            raise self._not_running()
        if self.status in ("created", "failed"):
            self.status, self.pid = "starting", os.getpid()
            self._starting = background(self._start(force_build))
        if starting := self._starting:
            try:
                await asyncio.wait([starting])
            except asyncio.CancelledError:
                await self.stop()
                raise
            if starting.cancelled():
                raise self._not_running()
            starting.result()

    async def _start(self, force_build: bool) -> None:
        try:
            if isinstance(self.plan, BridgeConfig):
                from ..bridge._client import open_session

                self.sessions = {self.default: await open_session(self.plan)}
            else:
                self._running = await RunningProject.start(
                    await self._engine(),
                    self.plan,
                    Identity(name=self.id),
                    build="force" if force_build else "auto",
                )
                self.sessions = {n: each.session for n, each in self._running.services.items()}
            outcome: Status = "running"
        except BaseException:
            outcome = "failed"
            raise
        finally:
            if self.status == "starting":
                self.status = outcome

    async def stop(self) -> None:
        # A forked child must leave its parent's sandbox alone.
        if self.pid == os.getpid():
            self.status = "stopped"
            await uninterrupted(self._stop())

    async def _stop(self) -> None:
        async with self._stopping:
            if self._starting:
                self._starting.cancel()
                await asyncio.gather(self._starting, return_exceptions=True)
            if self._running:
                await self._running.remove()
            else:
                await asyncio.gather(*(session.close() for session in self.sessions.values()))
            self._running, self.sessions = None, {}
            while self._own_snapshots:
                try:
                    await (await self._engine()).delete_snapshot(self._own_snapshots.pop().name)
                except SandboxError as error:  # it is removed when this process ends
                    logger.debug("%s", error)

    async def snapshot(self, service: str, name: str | None, *, temporary: bool) -> Snapshot:
        container = self.container(service, "snapshots")
        name = unique_name("snapshot") if name is None else name
        assert self._running
        with host_faults(), self._running.services[service].session.paused():
            return await container.snapshot(name, temporary=temporary)

    async def fork(self) -> Life:
        """Jobs that have ended run again, because the volumes that they filled start empty."""
        self.container(self.default, "snapshots")
        assert isinstance(self.plan, Resolved)
        services, twin = dict(self.plan.project.services), Life(self.plan)
        try:
            for name in list(self.sessions):
                saved = await self.snapshot(name, None, temporary=True)
                twin._own_snapshots.append(saved)
                services[name] = replace(
                    services[name], image=saved.image, build=None, pull_policy="never"
                )
            twin.plan = Resolved(self.plan.config, replace(self.plan.project, services=services))
            await twin.start()
        except BaseException:
            await twin.stop()
            raise
        return twin

    async def _engine(self) -> Engine:
        assert isinstance(self.plan, Resolved)
        with host_faults():
            return await open_engine(self.plan.config)

    def _not_running(self) -> NotRunningError:
        if self.status == "stopped":
            return NotRunningError("The sandbox has been stopped.", remedy="Make a new one.")
        if self.status == "running":
            return NotRunningError(
                "The sandbox belongs to the process that started it.",
                remedy="Start another after the fork.",
            )
        return NotRunningError(
            "The sandbox has not started.", remedy="Enter it with `with`, or call start()."
        )
