"""A sandbox that we make: a project, deployed on an engine."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

from .._channel.session import GuestSession
from .._engines import open_engine
from .._errors import SandboxError, UnsupportedError, host_errors
from .._loading.allowing import require_filtering
from .._loading.resolve import Resolved
from .._model import endpoints
from .._model.allow_list import checked_entries
from .._model.configs import ContainerConfig
from .._model.engine import (
    BuildMode,
    Container,
    Deployment,
    Engine,
    Identity,
    Progress,
    SnapshotStore,
    Snapshotting,
)
from .._model.images import Snapshot
from .._model.plan import Plan
from .._model.project import Project
from .._model.reach import reaches
from .._model.record import SandboxRecord
from .._runtime.logs import logger, warn_once
from .._runtime.redact import hiding
from .blame import Blame
from .sandbox import RunningSandbox, StartedService, unique_name
from .startup import start_services

_LAST_RECORD_SECONDS = 5.0


async def prepare(
    resolved: Resolved, build: BuildMode, progress: Progress
) -> tuple[Engine[Any], Plan[Any]]:
    for warning in resolved.project.warnings:
        warn_once(warning)
    require_filtering(resolved.project)
    with hiding(resolved.project.secret_values()), host_errors("prepare the sandbox"):
        engine = await open_engine(resolved.config)
        return engine, await engine.prepare(resolved.project, build=build, progress=progress)


async def snapshot_store(config: ContainerConfig) -> SnapshotStore:
    with host_errors("reach the snapshots"):
        engine = await open_engine(config)
    if not isinstance(engine, SnapshotStore):
        raise lacks(config.provider, "snapshots")
    return engine


def lacks(provider: str, feature: str, remedy: str = "Use Podman for that.") -> UnsupportedError:
    return UnsupportedError(f"The {provider} sandbox has no {feature}.", remedy=remedy)


class DeployedSandbox(RunningSandbox):
    def __init__(self, resolved: Resolved, identity: Identity | None = None) -> None:
        super().__init__(resolved.config, identity)
        self.resolved = resolved
        # As its engine has agreed to run it.
        self.planned = resolved.project
        self.default = resolved.project.default
        self.is_self_contained = _is_self_contained(resolved.project)
        self._secrets = resolved.project.secret_values()
        self._deployment: Deployment | None = None
        self._allowed_hosts = resolved.project.allow_hosts
        self._last_record: SandboxRecord | None = None
        # A fork's images, which go when it does.
        self._own_snapshots: list[Snapshot] = []

    def is_stand_in_for(self, other: RunningSandbox) -> bool:
        is_alike = isinstance(other, DeployedSandbox) and other.resolved == self.resolved
        idle = [s for s in self.services.values() if s.container and s.container.spec.runs_nothing]
        return (
            is_alike and self.is_self_contained and len(idle) == len(self.resolved.project.services)
        )

    async def snapshot(self, service: str, name: str | None, *, temporary: bool) -> Snapshot:
        started = self.service(service)
        container, session = started.container, started.session
        if not (isinstance(container, Snapshotting) and isinstance(session, GuestSession)):
            raise lacks(self.config.provider, "snapshots")
        name = unique_name("snapshot") if name is None else name
        with hiding(self._secrets), host_errors("save the sandbox"), session.paused():
            return await container.snapshot(name, temporary=temporary)

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        self.service(self.default)
        entries, project = checked_entries(hosts), self.resolved.project
        gateway = self._deployment and self._deployment.gateway
        if project.allow_hosts is None:
            raise UnsupportedError(
                "The sandbox started with no allow-list, so it has none to change.",
                remedy='Give its config `allow_hosts`, such as ["*"] or [].',
            )
        if not self._is_watched:
            raise UnsupportedError(
                "The sandbox's allow-list is not enforced, so it cannot be changed.",
                remedy="The warning at its start says why.",
            )
        if gateway:
            await gateway.set_allowed_hosts(entries)
        self._allowed_hosts = entries

    @property
    def _is_watched(self) -> bool:
        """No connection can leave but through its gateway."""
        unseen = {"online", "shared"}
        if not (self._deployment and self._deployment.gateway):
            unseen.add("filtered")
        return not reaches(self.resolved.project) & unseen

    async def record(self) -> SandboxRecord:
        if self._state == "stopped" and self._last_record:
            return self._last_record
        self.service(self.default)
        return await self._record()

    async def _record(self) -> SandboxRecord:
        if not self._is_watched:
            return SandboxRecord(name=self.identity.name)
        if gateway := self._deployment and self._deployment.gateway:
            return await gateway.record()
        return SandboxRecord(name=self.identity.name, connections=())

    async def fork(self) -> Self:
        """Jobs that have ended run again, because the volumes that they filled start empty."""
        self.service(self.default)
        config, project = self.resolved
        project = replace(project, allow_hosts=self._allowed_hosts)
        services, fork = dict(project.services), type(self)(Resolved(config, project))
        try:
            for name in self.services:
                saved = await self.snapshot(name, None, temporary=True)
                fork._own_snapshots.append(saved)
                services[name] = services[name].on_image(saved.image)
            fork.resolved = Resolved(config, replace(project, services=services))
            await fork.start()
        except BaseException:
            await fork.stop()
            raise
        return fork

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        engine, plan = await prepare(self.resolved, build, logger.info)
        self.planned = plan.project
        self._deployment = await engine.deploy(plan, self.identity, logger.info)
        return await start_services(
            self.resolved.project, self._deployment, self._serve, logger.info
        )

    def _serve(self, container: Container) -> tuple[GuestSession, Blame]:
        is_default = container.spec.service.name == self.default
        offered = self.resolved.config.endpoints if is_default else ()
        return self._connect(container, endpoints.tunnels(offered))

    async def _give_up(self, *, keep: bool) -> None:
        if self._deployment:
            with contextlib.suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(_LAST_RECORD_SECONDS):
                    self._last_record = await self._record()
            await (self._deployment.keep() if keep else self._deployment.remove())
            self._deployment = None
        while self._own_snapshots:
            try:
                store = await snapshot_store(self.resolved.config)
                await store.delete_snapshot(self._own_snapshots[-1].name)
            except SandboxError as error:  # it is removed when this process ends
                logger.debug("%s", error)
            self._own_snapshots.pop()


def _is_self_contained(project: Project) -> bool:
    return not (
        any(volume.external or volume.driver_opts for volume in project.volumes.values())
        or any(network.external or network.subnets for network in project.networks.values())
        or any(
            service.ports
            or service.gpus
            or service.devices
            or service.privileged
            or service.volumes_from
            or "host" in (service.network_mode, service.pid, service.ipc)
            or (service.network_mode or "").startswith("container:")
            or any(mount.type == "bind" and not mount.read_only for mount in service.mounts)
            for service in project.services.values()
        )
    )
