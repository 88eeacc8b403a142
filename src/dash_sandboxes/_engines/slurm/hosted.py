"""On a node: one of the job's sandboxes, and the calls that are about it."""

import asyncio
import dataclasses
import os
from collections.abc import Sequence

from pydantic import TypeAdapter

from ..._errors import EngineError, SandboxError
from ..._model.configs import config_type_of
from ..._model.engine import BuildMode, Container, Deployment, Identity, Stream
from ..._model.images import Image
from ..._model.project import Project
from ..._model.record import SandboxRecord
from ..._runtime.redact import hiding
from ..._runtime.tasks import Tasks
from .. import open_engine
from ..shelves import lone_claim
from ..worker.calls import describe_error, outcome_of
from ..worker.client import Gateway
from ..worker.link import Link, Message
from . import granted, shipping
from .request import Resources

REMOVED = {"error": describe_error(EngineError("The sandbox has been removed."))}
_PROJECT = TypeAdapter(Project)
_CONTAINER_CALLS = (
    *("state", "wait", "logs", "access", "stats", "kill"),
    *("raise_if_host_failed", "look_inside"),
)


class Hosted:
    def __init__(self, link: Link, others: dict[str, "Hosted"]) -> None:
        """`others` has all of the job's, by name."""
        self.is_kept = False
        self._link, self._others = link, others
        self._tasks = Tasks()
        self._secrets: Sequence[tuple[str, str]] = ()
        self._asked: Resources | None = None
        self._claim = lone_claim()
        self._deployment: Deployment | None = None
        self._gateway: Gateway | None = None
        self._containers: dict[str, Container] = {}
        self._streams: dict[int, Stream] = {}
        self._removing = asyncio.Lock()

    async def answer(self, method: str, arguments: Message) -> Message:
        """In a task that a removal ends first."""

        async def work() -> object:
            if method in _CONTAINER_CALLS:
                return await getattr(self._containers[arguments.pop("name")], method)(**arguments)
            return await getattr(self, f"_do_{method}")(**arguments)

        with hiding(self._secrets):
            answering = self._tasks.start(outcome_of(work))
        try:
            await asyncio.wait([answering])
        finally:
            answering.cancel()
        return REMOVED if answering.cancelled() else answering.result()

    def _progress(self, line: str) -> None:
        self._link.send(progress=line)

    async def _do_deploy(
        self, engine: str, project: Message, identity: Message, resources: Message, build: BuildMode
    ) -> bool:
        """Says whether it has a gateway."""
        given, services = _PROJECT.validate_python(project), {}
        asked = Resources(**resources)
        self._secrets, self._asked = given.secret_values(), asked
        with hiding(self._secrets):
            granted.warn_of_unasked(given.services.values(), asked)
            inner = await open_engine(config_type_of(engine)())
            claim = self._claim = lone_claim(build, self._progress)
            for name, service in given.services.items():
                if engine != "apptainer":
                    service = await shipping.load_on_node(service, claim)
                services[name] = await granted.fit(service, engine, asked)
            fitted = dataclasses.replace(given, services=services)
            plan = await inner.prepare(fitted, claim)
            self._deployment = await inner.deploy(plan, Identity(**identity), self._progress)
        return self._deployment.gateway is not None

    async def _do_fork(self, parent: str, identity: Message, services: list[str]) -> bool:
        """Makes this one a fork of another."""
        source = self._others[parent]
        assert source._deployment
        assert source._asked
        self._secrets, self._asked = source._secrets, source._asked
        self._claim = await source._claim.copy()
        with hiding(self._secrets):
            if len(self._others) > self._asked.sandboxes:
                granted.warn_of_forks(has_gpus=bool(self._asked.gpus))
            self._deployment = await source._deployment.fork(Identity(**identity), services)
        return self._deployment.gateway is not None

    async def _do_dial_through(self, channel: int) -> None:
        assert self._deployment and isinstance(self._deployment.gateway, Gateway)
        self._gateway = gateway = self._deployment.gateway
        link = await self._link.nested(channel, self._tasks)
        await gateway.dial_through(link)

        async def carry() -> None:
            await link.receive(lambda _: None)
            await self.cut_off()

        self._tasks.start(carry())

    async def cut_off(self) -> None:
        """Its way out led through the eval."""
        if self._gateway and self.is_kept:
            await self._gateway.set_allowed_hosts(())

    async def _do_set_allowed_hosts(self, hosts: list[str]) -> None:
        assert self._gateway
        await self._gateway.set_allowed_hosts(hosts)

    async def _do_record(self) -> SandboxRecord:
        assert self._gateway
        return await self._gateway.record()

    async def _do_start(self, name: str) -> Message:
        assert self._deployment
        started = self._containers[name] = await self._deployment.start(name)
        settings = (field.name for field in dataclasses.fields(Image))
        return {
            **{fact: getattr(started, fact) for fact in ("name", "id", "lacks_working_dir")},
            "image": {setting: getattr(started.spec.image, setting) for setting in settings},
            "architecture": started.machine.architecture,
            "is_observed": started.observer is not None,
        }

    async def _do_observe(self, name: str, what: str, **arguments: object) -> object:
        return await getattr(self._containers[name].observer, what)(**arguments)

    async def _do_open_stream(
        self, name: str, user: str | None, stdio: bool, channel: int
    ) -> dict[str, bool]:
        stream = await self._containers[name].open_stream(user, stdio=stdio)
        self._streams[channel] = stream
        await self._link.attach(channel, stream.socket)
        return {"direct": stream.direct, "escaped": stream.escaped}

    async def _do_finish_stream(self, channel: int) -> str:
        self._link.detach(channel)
        return await self._streams.pop(channel).finish()

    async def _do_keep(self) -> None:
        self.is_kept = True

    async def remove(self) -> None:
        async with self._removing:
            await self._tasks.close()
            streams, self._streams = self._streams, {}
            for channel in streams:
                self._link.detach(channel)
            with hiding(self._secrets):
                try:
                    if self._deployment:
                        await _remove_with_retry(self._deployment)
                    await self._claim.aclose()
                except SandboxError as error:
                    self._link.send(warning=f"On {os.uname().nodename}: {error}")
                self._deployment = None
                self._claim.close()
                finishing = [stream.finish() for stream in streams.values()]
                await asyncio.gather(*finishing, return_exceptions=True)


async def _remove_with_retry(deployment: Deployment) -> None:
    try:
        await deployment.remove()
    except SandboxError:  # a signal from Slurm may have killed the engine half way
        await deployment.remove()
