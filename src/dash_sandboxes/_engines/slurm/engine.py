"""The engine's protocols, served by calls to a job's node program."""

import contextlib
import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from ..._model.configs import SlurmConfig
from ..._model.engine import (
    Access,
    BuildMode,
    Container,
    ContainerState,
    Deployment,
    Engine,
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
from ..labels import labels_of
from ..worker.link import Message
from ..worker.planning import proxies_for
from . import inventory, queue, request, shipping
from .gateway import JobGateway
from .job import Job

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

    async def prepare(self, project: Project, *, build: BuildMode, progress: Progress) -> JobPlan:
        proxies = proxies_for(project)
        ship = shipping.for_podman if self._config.engine == "podman" else shipping.for_apptainer
        images = await ship(project, build, progress)
        shipped = {name: project.services[name].on_image(image) for name, image in images.items()}
        project = replace(project, services={**project.services, **shipped})
        if (count := self._config.gpus) is not None:
            project = project.with_default_service(gpus=(Gpus(count=count),) if count else ())
        # Each job's node program would force a build of its own.
        return JobPlan(project, {}, "never" if build == "never" else "auto", proxies)

    async def deploy(self, plan: JobPlan, identity: Identity, progress: Progress) -> Deployment:
        deployment = JobDeployment(self._config, plan, identity, progress)
        try:
            await deployment.submit()
        except BaseException:
            await shielded(deployment.remove())
            raise
        return deployment


async def open_engine(config: SlurmConfig) -> Engine[JobPlan]:
    return SlurmEngine(config)


class JobDeployment:
    def __init__(
        self, config: SlurmConfig, plan: JobPlan, identity: Identity, progress: Progress
    ) -> None:
        self._config, self._plan, self._identity = config, plan, identity
        self._allocation = request.allocation_for(config, os.environ)
        self._record = inventory.record_of(identity.name)
        self._record_ticket = reaper.remove_path(self._record.path)
        self.job = Job(inventory.job_name(identity), progress, is_step=bool(self._allocation))
        self.gateway: JobGateway | None = None

    async def submit(self) -> None:
        config, identity, job = self._config, self._identity, self.job
        self._record.add(job.name, labels_of(identity) | {"engine": config.engine})
        resources = request.resources_of(self._plan.project)
        arguments = request.srun_arguments(config, resources, job.name, self._allocation)
        await job.submit(arguments, config.queue_timeout)
        has_gateway = await job.call(
            "deploy",
            engine=config.engine,
            project=self._plan.project,
            # The node removes it whenever the job ends; it is the job that we keep.
            identity=replace(identity, keep=False),
            resources=resources,
            build=self._plan.build,
        )
        if has_gateway:
            self.gateway = JobGateway(job, self._plan.project.allow_hosts or (), self._plan.proxies)
        if identity.keep:
            await job.keep()
            self._record_ticket.release()

    async def start(self, service: str) -> Container:
        project, started = self._plan.project, await self.job.call("start", name=service)
        kind = _MeasurableContainer if started["measurable"] else _Container
        container = kind(self.job, project.services[service], started)
        labels = labels_of(self._identity, service, default=service == project.default)
        self._record.add(container.name, labels)
        return container

    async def remove(self) -> None:
        if self.gateway:
            await self.gateway.close()
        await self.job.stop()
        with contextlib.suppress(OSError):  # the reaper tries again
            self._record.path.unlink(missing_ok=True)
            self._record_ticket.release()

    async def keep(self) -> None:
        try:
            await self.job.keep()
            self._record_ticket.release()
            self._record.hand_over()
        finally:
            if self.gateway:
                await self.gateway.close()
            await self.job.disconnect()


class _Container:
    def __init__(self, job: Job, service: Service, started: Message) -> None:
        self._job, self._service = job, service.name
        self.name: str = started["name"]
        self.id: str = started["id"]
        self.lacks_working_dir: bool = started["lacks_working_dir"]
        self.machine = Machine(started["architecture"], job.node)
        self.spec = ContainerSpec(service, _IMAGE.validate_python(started["image"]))

    async def open_stream(self, user: str | None, *, stdio: bool = False) -> Stream:
        job, channel = self._job, next(_channels)
        ours, relayed = socket_pair()
        try:
            await job.link.attach(channel, relayed)
            opened = await job.call(
                "open_stream", name=self._service, user=user, stdio=stdio, channel=channel
            )
        except BaseException:
            ours.close()
            raise

        async def finish() -> str:
            return str(await job.call("finish_stream", channel=channel))

        # The relay loses nothing while the job lives, and `state` raises once it does not.
        return Stream(socket=ours, finish=finish, **opened)

    async def raise_if_host_failed(self, *, signalled: bool = False) -> None:
        if signalled:
            await self._job.confirm_running()
        await self._job.call("raise_if_host_failed", name=self._service, signalled=signalled)

    async def look_inside(self) -> Inside:
        return _INSIDE.validate_python(await self._job.call("look_inside", name=self._service))

    async def state(self) -> ContainerState:
        state = ContainerState(**await self._job.call("state", name=self._service))
        await self._job.confirm_running()
        return state

    async def wait(self) -> int:
        code: int = await self._job.call("wait", name=self._service)
        await self._job.confirm_running()
        return code

    async def logs(self) -> str:
        return str(await self._job.call("logs", name=self._service))

    async def access(self, user: str | None) -> Access:
        job = self._job
        access = await job.call("access", name=self._service, user=user)
        ports = [PublishedPort(**port) for port in access["ports"]]
        return Access(
            shell=(*queue.beside(job.id, job.node, terminal=True), *access["shell"]),
            ports=tuple(
                replace(port, host_ip=job.node) if port.host_ip == "0.0.0.0" else port
                for port in ports
            ),
        )


class _MeasurableContainer(_Container):
    async def stats(self) -> Stats | None:
        stats = await self._job.call("stats", name=self._service)
        return Stats(**stats) if stats else None
