"""The engine's protocols, served by calls to a job's node program."""

from __future__ import annotations

import dataclasses
import itertools
import os
import socket
from typing import TYPE_CHECKING

from ..._errors import UnsupportedError
from ..._model.project import Gpus, Healthcheck, Project, Service
from ..._runtime.loop import uninterrupted
from ..._runtime.processes import host_errors
from .. import (
    Access,
    BuildMode,
    Container,
    Deployment,
    Identity,
    Progress,
    PublishedPort,
    Snapshot,
    State,
    Stats,
    Stream,
)
from . import queue, request, shipping
from .job import Job
from .link import Message

if TYPE_CHECKING:
    from ..._model.configs import SlurmConfig

_channels = itertools.count(1)
# What `prepare` was last told for each image to build: `deploy` must find the same one.
_prebuilt: set[str | None] = set()


class SlurmEngine:
    def __init__(self, config: SlurmConfig) -> None:
        queue.program("srun")
        request.check_extra_arguments(config.srun_args)
        self._config = config

    async def prepare(self, project: Project, *, build: BuildMode, progress: Progress) -> None:
        for service in project.services.values():
            if service.build:
                (_prebuilt.add if build == "never" else _prebuilt.discard)(service.image)
        await self._ship(project, build, progress)

    async def _ship(self, project: Project, build: BuildMode, progress: Progress) -> dict[str, str]:
        ship = shipping.for_podman if self._config.engine == "podman" else shipping.for_apptainer
        return await ship(project, build, progress)

    async def deploy(self, project: Project, identity: Identity, progress: Progress) -> Deployment:
        config = self._config
        prebuilt = any(each.build and each.image in _prebuilt for each in project.services.values())
        build: BuildMode = "never" if prebuilt else "auto"
        project = self._for_node(project, await self._ship(project, build, progress))
        resources = request.resources_of(project)
        allocation = request.allocation_for(config, os.environ)
        job = Job(identity.name, progress, is_step=allocation is not None)
        deployment = JobDeployment(job)
        try:
            arguments = request.srun_arguments(config, resources, identity.name, allocation)
            await job.submit(arguments, config.queue_timeout)
            await job.call(
                "deploy",
                engine=config.engine,
                project=project,
                # The node removes it whenever the job ends; it is the job that we keep.
                identity=dataclasses.replace(identity, keep=False),
                resources=resources,
                build=build,
            )
            if identity.keep:
                await job.keep()
        except BaseException:
            await deployment.remove()
            raise
        return deployment

    def _for_node(self, project: Project, images: dict[str, str]) -> Project:
        services = {
            name: shipping.with_image(service, images.get(name))
            for name, service in project.services.items()
        }
        if (count := self._config.gpus) is not None:
            gpus = (Gpus(count=count),) if count else ()
            services[project.default] = dataclasses.replace(services[project.default], gpus=gpus)
        return dataclasses.replace(project, services=services)

    async def cleanup(self, name: str | None) -> list[str]:
        return await queue.cleanup(name)

    async def snapshots(self) -> list[Snapshot]:
        return []

    async def delete_snapshot(self, name: str) -> None:
        raise UnsupportedError("Slurm sandboxes have no snapshots.")


class JobDeployment:
    def __init__(self, job: Job) -> None:
        self.job = job

    async def start(self, service: Service) -> Container:
        return _Container(self.job, service.name, await self.job.call("start", name=service.name))

    async def remove(self) -> None:
        await uninterrupted(self.job.stop())

    async def keep(self) -> None:
        await self.job.keep()


class _Container:
    def __init__(self, job: Job, service: str, started: Message) -> None:
        self._job, self._service = job, service
        self.name: str = started["name"]
        self.user: str = started["user"]
        self.working_dir: str = started["working_dir"]
        self.makes_working_dir: bool = started["makes_working_dir"]
        self.has_entrypoint: bool = started["has_entrypoint"]
        self.image_healthcheck: Healthcheck | None = None
        if check := started["image_healthcheck"]:
            self.image_healthcheck = Healthcheck(**check | {"test": tuple(check["test"] or ())})

    async def open_stream(self, user: str | None) -> Stream:
        job, channel = self._job, next(_channels)
        with host_errors("open a stream into the sandbox"):
            ours, relayed = socket.socketpair()
        try:
            await job.link.attach(channel, relayed)
            opened = await job.call("open_stream", name=self._service, user=user, channel=channel)
        except BaseException:
            ours.close()
            raise

        async def finish() -> str:
            return str(await job.call("finish_stream", channel=channel))

        # The relay loses nothing while the job lives, and `state` raises once it does not.
        return Stream(socket=ours, finish=finish, **opened)

    async def confirm_result(self) -> None:
        await self._job.confirm_running()
        await self._job.call("confirm_result", name=self._service)

    async def state(self) -> State:
        state = State(**await self._job.call("state", name=self._service))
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
        step = (f"--jobid={job.id}", f"--nodelist={job.node}", "--nodes=1", "--ntasks=1")
        ports = [PublishedPort(**port) for port in access["ports"]]
        return Access(
            shell=("srun", *step, "--overlap", "--pty", *access["shell"]),
            ports=tuple(
                dataclasses.replace(port, host_ip=job.node) if port.host_ip == "0.0.0.0" else port
                for port in ports
            ),
        )

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        raise UnsupportedError("Slurm sandboxes have no snapshots.", remedy="Use podman.")

    async def stats(self) -> Stats:
        return Stats(**await self._job.call("stats", name=self._service))
