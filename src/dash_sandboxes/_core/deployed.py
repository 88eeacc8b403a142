"""A sandbox that we make: a project, deployed on an engine."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any, Self

from .._channel.session import GuestSession
from .._engines import open_engine
from .._engines.buildable import require_buildable
from .._engines.engine import Engine
from .._engines.shelves import lone_claim
from .._errors import UnsupportedError, host_errors
from .._images import budget
from .._images.claim import Claim
from .._images.orders import Order
from .._images.queue import ImageQueue
from .._loading.allowing import require_filtering
from .._loading.resolve import Resolved
from .._model import endpoints
from .._model.allow_list import checked_entries
from .._model.configs import ContainerConfig
from .._model.engine import (
    BuildMode,
    Container,
    Deployment,
    Identity,
    SnapshotStore,
    Snapshotting,
)
from .._model.images import Image, Snapshot
from .._model.plan import ContainerSpec, Plan
from .._model.project import Project
from .._model.reach import reaches
from .._model.record import Change, SandboxRecord
from .._runtime.logs import logger, warn_once
from .._runtime.redact import hiding
from .._runtime.tasks import Tasks, finish_all, shielded
from .blame import Blame
from .fetching import needs_of
from .sandbox import RunningSandbox, StartedService, unique_name
from .startup import start_services


async def check(resolved: Resolved, build: BuildMode) -> tuple[Engine[Any], Project]:
    """Refuse what can be refused with no image."""
    async with _engine_for(resolved) as engine:
        project = await engine.check(resolved.project)
        if build != "never":
            await require_buildable(engine, resolved.project)
        return engine, project


async def prepare(resolved: Resolved, claim: Claim) -> tuple[Engine[Any], Plan[Any]]:
    async with _engine_for(resolved) as engine:
        return engine, await engine.prepare(resolved.project, claim)


@contextlib.asynccontextmanager
async def _engine_for(resolved: Resolved) -> AsyncIterator[Engine[Any]]:
    for warning in resolved.project.warnings:
        warn_once(warning)
    require_filtering(resolved.project)
    budget.limit()  # for its errors
    with hiding(resolved.project.secret_values()), host_errors("prepare the sandbox"):
        yield await open_engine(resolved.config)


async def snapshot_store(config: ContainerConfig) -> SnapshotStore:
    with host_errors("reach the snapshots"):
        engine = await open_engine(config)
    if not isinstance(engine, SnapshotStore):
        raise lacks(config.provider, "snapshots")
    return engine


def lacks(provider: str, feature: str, remedy: str = "Use Podman for that.") -> UnsupportedError:
    return UnsupportedError(f"The {provider} sandbox has no {feature}.", remedy=remedy)


class DeployedSandbox(RunningSandbox):
    def __init__(
        self, resolved: Resolved, identity: Identity | None = None, queue: ImageQueue | None = None
    ) -> None:
        """With a `queue`, its images take their turn among those of a run."""
        super().__init__(resolved.config, identity)
        self.resolved = resolved
        # As its engine has agreed to run it.
        self.planned = resolved.project
        self.default = resolved.project.default
        self.is_self_contained = _is_self_contained(resolved.project)
        self._secrets = resolved.project.secret_values()
        self._queue = queue
        self._order: Order | None = None
        self._claim: Claim | None = None
        self._deployment: Deployment | None = None
        self._allowed_hosts = resolved.project.allow_hosts
        self._first_digests: dict[str, str] = {}
        self._pausing = asyncio.Lock()
        self._forked_services: Sequence[str] = ()

    async def wait_for_images(self) -> None:
        if self._queue:
            await self._ordered(self._queue).wait_while_there_is_room()

    def _ordered(self, queue: ImageQueue) -> Order:
        self._order = self._order or queue.order(needs_of(self.resolved, queue.terms.build))
        return self._order

    def is_stand_in_for(self, other: RunningSandbox) -> bool:
        is_alike = isinstance(other, DeployedSandbox) and other.resolved == self.resolved
        idle = [s for s in self.services.values() if s.container and s.container.spec.runs_nothing]
        return (
            is_alike and self.is_self_contained and len(idle) == len(self.resolved.project.services)
        )

    async def snapshot(self, service: str, name: str | None, *, temporary: bool) -> Snapshot:
        container = self.service(service).container
        if not (container and isinstance(container, Snapshotting)):
            raise lacks(self.config.provider, "snapshots", "Use podman or oci for that.")
        if not temporary and (volumes := _volumes_of(container.spec)):
            warn_once(
                f"A snapshot of service {service!r} leaves out its volumes ({volumes}). "
                "A fork has them."
            )
        name = unique_name("snapshot") if name is None else name
        with hiding(self._secrets), host_errors("save the sandbox"):
            async with self._paused([service]):
                return await container.snapshot(name, temporary=temporary)

    @contextlib.asynccontextmanager
    async def _paused(self, services: Sequence[str]) -> AsyncIterator[None]:
        """For while the engine pauses these and copies their files."""
        async with self._pausing, contextlib.AsyncExitStack() as pauses:
            for name in services:
                if isinstance(session := self.service(name).session, GuestSession):
                    await pauses.enter_async_context(session.paused())
            yield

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

    async def _connections(self) -> SandboxRecord:
        if not self._is_watched:
            return SandboxRecord(name=self.identity.name)
        if gateway := self._deployment and self._deployment.gateway:
            return await gateway.record()
        return SandboxRecord(name=self.identity.name, connections=())

    async def changes(self, service: str) -> list[Change]:
        container = self.service(service).container
        if not (container and container.observer):
            raise UnsupportedError(
                "A remote Podman does not let us read a sandbox's layer.",
                remedy="Run on the server, without CONTAINER_HOST.",
            )
        with hiding(self._secrets), host_errors("compare the sandbox with its image"):
            found = await container.observer.changes()
        await container.raise_if_host_failed()  # files that it deleted would pass for the agent's
        return found

    async def forks(self, count: int) -> list[Self]:
        """The first is a copy of this one, and the others of the first, so we pause only once."""
        self.service(self.default)
        config, project = self.resolved
        resolved = Resolved(config, replace(project, allow_hosts=self._allowed_hosts))
        forks, services = [type(self)(resolved) for _ in range(count)], list(self.services)
        at_once = asyncio.Semaphore(2 * (os.cpu_count() or 1))

        async def copy_and_start(fork: Self) -> None:
            async with at_once:
                await fork._copy(forks[0], services)
            await fork.start()

        try:
            if forks:
                async with self._paused(services):
                    await forks[0]._copy(self, services)
                for name in services:  # files that were deleted meanwhile would only be missing
                    if container := self.service(name).container:
                        await container.raise_if_host_failed()
                async with Tasks() as tasks:
                    await asyncio.gather(*(tasks.start(copy_and_start(f)) for f in forks[1:]))
                await forks[0].start()
        except BaseException:
            await shielded(stop_all(forks))
            raise
        return forks

    async def _copy(self, source: "DeployedSandbox", services: Sequence[str]) -> None:
        assert source._deployment
        assert source._claim
        self.planned, self._forked_services = source.planned, services
        digests = {name: meter.image_digest for name, meter in source._recorder.meters.items()}
        self._first_digests = digests | source._first_digests
        with hiding(self._secrets), host_errors("copy the sandbox"):
            self._claim = await source._claim.copy()
            self._deployment = await source._deployment.fork(self.identity, services)

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        project = self.resolved.project
        if self._deployment:  # jobs that have ended do not run again: it has what they made
            services = {name: project.services[name] for name in self._forked_services}
            project = replace(project, services=services)
            has_changed = self.planned.allow_hosts not in (None, project.allow_hosts)
            if has_changed and (gateway := self._deployment.gateway):
                await gateway.set_allowed_hosts(project.allow_hosts or ())
        else:
            if self._queue:
                await self._ordered(self._queue).insist()
            self._claim = Claim(self._queue.terms) if self._queue else lone_claim(build)
            engine, plan = await prepare(self.resolved, self._claim)
            self._close_order()
            self.planned = plan.project
            self._deployment = await engine.deploy(plan, self.identity, logger.info)
        return await start_services(project, self._launch, self._serve)

    async def _launch(self, service: str) -> Container:
        assert self._deployment
        container = await self._deployment.start(service)
        # An engine may run it on a copy of the task's image, or on one that a fork has saved.
        meter = self._recorder.meter(service, container)
        meter.image = self.resolved.project.services[service].image
        meter.image_digest = self._first_digests.get(service, meter.image_digest)
        return container

    def _serve(self, container: Container) -> tuple[GuestSession, Blame]:
        service = container.spec.service.name
        offered = self.resolved.config.endpoints if service == self.default else ()
        return self._connect(container, endpoints.tunnels(offered), service)

    def _close_order(self) -> None:
        if self._order:
            self._order.close()
            self._order = None

    async def _give_up(self, *, keep: bool) -> None:
        self._close_order()
        try:
            if self._deployment:
                await (self._deployment.keep() if keep else self._deployment.remove())
                self._deployment = None
        finally:
            if self._claim:
                await self._claim.aclose(keep=keep)


async def stop_all(sandboxes: Sequence[RunningSandbox]) -> None:
    await finish_all(*(each.stop() for each in sandboxes))


def _volumes_of(spec: ContainerSpec[Image]) -> str:
    mounted = (mount.target for mount in spec.mounts if mount.type == "volume")
    lent = (f"those of {each}" for each in spec.service.volumes_from)
    return ", ".join(dict.fromkeys((*mounted, *spec.image.volumes, *lent)))


def _is_self_contained(project: Project) -> bool:
    return not (
        any(volume.is_shared for volume in project.volumes.values())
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
