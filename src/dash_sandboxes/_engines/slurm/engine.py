"""The engine's protocols, served by calls to a job's node program."""

import contextlib
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from pydantic import TypeAdapter

from ..._images.claim import Claim
from ..._model.configs import SlurmConfig
from ..._model.engine import (
    Access,
    BuildMode,
    Container,
    ContainerState,
    Deployment,
    Identity,
    Progress,
    PublishedPort,
    Stats,
    Stream,
)
from ..._model.evidence import Inside, Machine
from ..._model.images import Image
from ..._model.plan import ContainerSpec, Plan
from ..._model.project import Gpus, Project, Service
from ..._runtime import reaper
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import shielded
from .. import require_support
from ..engine import Engine
from ..labels import labels_of
from ..worker.link import Message
from ..worker.planning import proxies_for
from . import inventory, queue, request, sharing, shipping
from .gateway import JobGateway
from .observer import JobObserver
from .sharing import SharedJob

_channels = itertools.count(1)
_IMAGE, _INSIDE = TypeAdapter(Image), TypeAdapter(Inside)


@dataclass(frozen=True)
class JobPlan(Plan[Image]):
    """Its `project` is the node's. Only the node knows the images, so `containers` is empty."""

    build: BuildMode
    proxies: Mapping[str, str] = field(repr=False)


class SlurmEngine:
    def __init__(self, config: SlurmConfig) -> None:
        queue.program("srun")
        request.check_extra_arguments(config.srun_args)
        self._config = config

    async def check(self, project: Project) -> Project:
        proxies_for(project)
        return self._as_asked(project)

    async def fetch(self, project: Project, claim: Claim) -> None:
        await shipping.ship(self._config.engine, project, claim)

    def _as_asked(self, project: Project) -> Project:
        if (count := self._config.gpus) is not None:
            project = project.with_default_service(gpus=(Gpus(count=count),) if count else ())
        require_support(self._config.engine, project)
        request.require_shareable(project, self._config)
        return project

    async def prepare(self, project: Project, claim: Claim) -> JobPlan:
        proxies, project = proxies_for(project), self._as_asked(project)
        images = await shipping.ship(self._config.engine, project, claim)
        await shipping.require_runnable(self._config.engine, project, claim)
        shipped = {name: project.services[name].on_image(image) for name, image in images.items()}
        project = replace(project, services={**project.services, **shipped})
        # Each job's node program would force a build of its own.
        return JobPlan(project, {}, "never" if claim.terms.build == "never" else "auto", proxies)

    async def deploy(self, plan: JobPlan, identity: Identity, progress: Progress) -> Deployment:
        config = self._config
        resources = request.resources_of(plan.project, config)
        allocation = request.allocation_for(config, os.environ)
        shared = sharing.job_for(config, resources, allocation, identity, progress)
        return await JobDeployment(shared, config.engine, plan, identity).open(
            "deploy",
            engine=config.engine,
            project=plan.project,
            resources=resources,
            build=plan.build,
        )


async def open_engine(config: SlurmConfig) -> Engine[JobPlan]:
    return SlurmEngine(config)


class JobDeployment:
    def __init__(self, shared: SharedJob, engine: str, plan: JobPlan, identity: Identity) -> None:
        self._shared, self._engine, self._plan, self._identity = shared, engine, plan, identity
        self._record = inventory.record_of(identity.name)
        self._record_ticket = reaper.remove_path(self._record.path)
        self.job = shared.job
        self.gateway: JobGateway | None = None
        shared.members.add(identity.name)

    async def call(self, method: str, **arguments: object) -> Any:
        return await self.job.call(method, sandbox=self._identity.name, **arguments)

    async def open(self, method: str, **arguments: object) -> Self:
        """By that call to the node. If it fails or is cancelled, it leaves nothing."""
        identity, plan = self._identity, self._plan
        try:
            self._record.add(self.job.name, labels_of(identity) | {"engine": self._engine})
            await self._shared.until_running()
            # The node removes it whenever the job ends; it is the job that we keep.
            if await self.call(method, identity=replace(identity, keep=False), **arguments):
                self.gateway = JobGateway(self.call, plan.project.allow_hosts or (), plan.proxies)
                await self.gateway.open(self.job.link, next(_channels))
            if identity.keep:
                await self._shared.keep(identity.name)
                self._record_ticket.release()
        except BaseException:
            await shielded(self.remove())
            raise
        return self

    async def fork(self, identity: Identity, services: Sequence[str]) -> Deployment:
        """In the same job, since the files are on its node."""
        fork = JobDeployment(self._shared, self._engine, self._plan, identity)
        return await fork.open("fork", parent=self._identity.name, services=list(services))

    async def start(self, service: str) -> Container:
        project, started = self._plan.project, await self.call("start", name=service)
        container = _Container(self, project.services[service], started)
        labels = labels_of(self._identity, service, default=service == project.default)
        self._record.add(container.name, labels)
        return container

    async def remove(self) -> None:
        if self.gateway:
            await self.gateway.close()
        await self._shared.remove(self._identity.name)
        with contextlib.suppress(OSError):  # the reaper tries again
            self._record.path.unlink(missing_ok=True)
            self._record_ticket.release()

    async def keep(self) -> None:
        try:
            await self._shared.keep(self._identity.name)
            self._record_ticket.release()
            self._record.hand_over()
        finally:
            if self.gateway:
                await self.gateway.close()
            await self._shared.leave(self._identity.name)


class _Container:
    def __init__(self, sandbox: JobDeployment, service: Service, started: Message) -> None:
        self._job, self._call, self._service = sandbox.job, sandbox.call, service.name
        self.name: str = started["name"]
        self.id: str = started["id"]
        self.lacks_working_dir: bool = started["lacks_working_dir"]
        self.machine = Machine(started["architecture"], sandbox.job.node)
        self.spec = ContainerSpec(service, _IMAGE.validate_python(started["image"]))
        self.observer = JobObserver(sandbox.call, service.name) if started["is_observed"] else None

    async def open_stream(self, user: str | None, *, stdio: bool = False) -> Stream:
        job, channel = self._job, next(_channels)
        ours, relayed = socket_pair()
        try:
            await job.link.attach(channel, relayed)
            opened = await self._call(
                "open_stream", name=self._service, user=user, stdio=stdio, channel=channel
            )
        except BaseException:
            ours.close()
            raise

        async def finish() -> str:
            return str(await self._call("finish_stream", channel=channel))

        # The relay loses nothing while the job lives, and `state` raises once it does not.
        return Stream(socket=ours, finish=finish, **opened)

    async def raise_if_host_failed(self, *, signalled: bool = False) -> None:
        if signalled:
            await self._job.confirm_running()
        await self._call("raise_if_host_failed", name=self._service, signalled=signalled)

    async def look_inside(self) -> Inside:
        return _INSIDE.validate_python(await self._call("look_inside", name=self._service))

    async def state(self) -> ContainerState:
        state = ContainerState(**await self._call("state", name=self._service))
        await self._job.confirm_running()
        return state

    async def wait(self) -> int:
        code: int = await self._call("wait", name=self._service)
        await self._job.confirm_running()
        return code

    async def kill(self) -> None:
        await self._call("kill", name=self._service)

    async def logs(self) -> str:
        return str(await self._call("logs", name=self._service))

    async def access(self, user: str | None) -> Access:
        job = self._job
        access = await self._call("access", name=self._service, user=user)
        ports = [PublishedPort(**port) for port in access["ports"]]
        return Access(
            shell=(*queue.beside(job.id, job.node, terminal=True), *access["shell"]),
            ports=tuple(
                replace(port, host_ip=job.node) if port.host_ip == "0.0.0.0" else port
                for port in ports
            ),
        )

    async def stats(self) -> Stats | None:
        stats = await self._call("stats", name=self._service)
        return Stats(**stats) if stats else None
