"""The program that a sample's job runs. It starts the sandbox, and relays its streams.

It removes the sandbox and exits when it is told to, when its stream ends, when the heartbeats stop,
or when Slurm signals it.
"""

import asyncio
import dataclasses
import functools
import logging
import os
import signal
from pathlib import Path

from pydantic import TypeAdapter

from ..._errors import SandboxError
from ..._model.checks import Check
from ..._model.configs import config_type_of
from ..._model.engine import BuildMode, Container, Deployment, Identity, Measurable, Stream
from ..._model.images import Image
from ..._model.project import Project
from ..._model.record import SandboxRecord
from ..._runtime.logs import logger
from ..._runtime.redact import hiding
from ..._runtime.tasks import Tasks
from .. import open_engine
from ..worker.calls import Answerer, outcome_of
from ..worker.client import Gateway
from ..worker.link import GREETING, Link, Message
from . import granted, node_checks, shipping
from .request import Resources

# Slurm sends a signal to every process of the job, so any of these has hit the sandbox too.
# TSTP announces a suspension, during which commands would run out of time through no fault.
_ENDING_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU", "TSTP")
# scancel sends CONT to all processes before it sends TERM to any.
_HOLD_SECONDS = 3.0
_CONTAINER_CALLS = (
    *("state", "wait", "logs", "access", "stats"),
    *("raise_if_host_failed", "look_inside"),
)


class Node:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks = Tasks()
        self.link = Link(reader, writer, self._tasks, may_relay=self._until_trusted)
        self._loop = asyncio.get_running_loop()
        self._done = asyncio.Event()
        self._held_until = 0.0
        self._kept = False
        self._calls = Answerer(self.link, self._tasks, self._answer)
        self._secrets: list[tuple[str, str]] = []
        self._deployment: Deployment | None = None
        self._gateway: Gateway | None = None
        self._containers: dict[str, Container] = {}
        self._streams: dict[int, Stream] = {}

    async def run(self) -> None:
        # Not the loop's signal handlers: those would run only after output that is already waiting.
        signal.signal(signal.SIGCONT, self._on_continue)
        for name in _ENDING_SIGNALS:
            signal.signal(signal.Signals[f"SIG{name}"], self._on_ending_signal)
        async with self._tasks:
            for watch in (self.link.receive(self._handle), self.link.until_silent()):
                self._tasks.start(watch).add_done_callback(self._on_host_gone)
            try:
                await self._done.wait()
            finally:
                with hiding(self._secrets):
                    await self._remove()

    def _on_host_gone(self, _: object) -> None:
        if not self._kept:
            self._done.set()
        elif self._gateway:  # its way out led through the eval
            self._tasks.start(self._gateway.set_allowed_hosts(()))

    def _on_continue(self, *_: object) -> None:
        self._held_until = max(self._held_until, self._loop.time() + _HOLD_SECONDS)

    def _on_ending_signal(self, number: int, _: object) -> None:
        self._held_until = float("inf")
        reason = f"it was sent {signal.Signals(number).name}"
        self._loop.call_soon_threadsafe(functools.partial(self.link.send, ended=reason))
        self._loop.call_soon_threadsafe(self._done.set)

    async def _until_trusted(self) -> None:
        """Once the job is ending, nothing that the sandbox says is the model's doing."""
        while self._loop.time() < self._held_until:
            await asyncio.sleep(0.1)

    async def _remove(self) -> None:
        self._held_until = float("inf")
        self.link.send(ended="its node program stopped")
        self.link.drop_streams()
        await self._calls.cancel_all()
        try:
            if self._deployment:
                await _remove_with_retry(self._deployment)
        except SandboxError as error:
            self.link.send(warning=f"On {os.uname().nodename}: {error}")
        finishing = [stream.finish() for stream in self._streams.values()]
        await asyncio.gather(*finishing, return_exceptions=True)

    def _handle(self, message: Message) -> None:
        if "stop" in message:
            self._done.set()
        elif not self._done.is_set():
            self._calls.take(message)

    async def _answer(self, method: str, arguments: Message) -> Message:
        async def work() -> object:
            if method in _CONTAINER_CALLS:
                return await getattr(self._containers[arguments.pop("name")], method)(**arguments)
            return await getattr(self, f"_do_{method}")(**arguments)

        with hiding(self._secrets):
            outcome = await outcome_of(work)
        await self._until_trusted()
        return outcome

    def _progress(self, line: str) -> None:
        self.link.send(progress=line)

    async def _do_whereabouts(self) -> list[str]:
        return [os.environ[name] for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME")]

    async def _do_deploy(
        self, engine: str, project: Message, identity: Message, resources: Message, build: BuildMode
    ) -> bool:
        """Says whether it has a gateway."""
        given, services = TypeAdapter(Project).validate_python(project), {}
        self._secrets = given.secret_values()
        asked = Resources(**resources)
        with hiding(self._secrets):
            granted.warn_of_unasked(given.services.values(), asked)
            for name, service in given.services.items():
                if engine == "podman":
                    service = await shipping.load_on_node(service, self._progress)
                services[name] = granted.fit(service, engine, asked)
            fitted = dataclasses.replace(given, services=services)
            inner = await open_engine(config_type_of(engine)())
            plan = await inner.prepare(fitted, build=build, progress=self._progress)
            self._deployment = await inner.deploy(plan, Identity(**identity), self._progress)
        if isinstance(gateway := self._deployment.gateway, Gateway):
            self._gateway = gateway
            await gateway.dial_through(self.link)
        return gateway is not None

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
            "measurable": isinstance(started, Measurable),
        }

    async def _do_open_stream(
        self, name: str, user: str | None, stdio: bool, channel: int
    ) -> dict[str, bool]:
        stream = await self._containers[name].open_stream(user, stdio=stdio)
        self._streams[channel] = stream
        await self.link.attach(channel, stream.socket)
        return {"direct": stream.direct, "escaped": stream.escaped}

    async def _do_finish_stream(self, channel: int) -> str:
        self.link.detach(channel)
        return await self._streams.pop(channel).finish()

    async def _do_keep(self) -> None:
        self._kept = True

    async def _do_job_limits(self) -> Check:
        return node_checks.job_limits()

    async def _do_engine_checks(self, engine: str) -> list[Check] | None:
        return await node_checks.engine_checks(engine)


async def _remove_with_retry(deployment: Deployment) -> None:
    try:
        await deployment.remove()
    except SandboxError:  # a signal from Slurm may have killed the engine half way
        await deployment.remove()


class _Forwarder(logging.Handler):
    def __init__(self, link: Link) -> None:
        super().__init__(logging.WARNING)
        self._link, self._loop = link, asyncio.get_running_loop()

    def emit(self, record: logging.LogRecord) -> None:
        send = functools.partial(self._link.send, warning=record.getMessage())
        self._loop.call_soon_threadsafe(send)


async def _take_stdio() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """After this, nothing that we or a child print by accident can garble the stream."""
    source, sink = os.fdopen(os.dup(0), "rb", 0), os.fdopen(os.dup(1), "wb", 0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=1 << 20)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), source)
    pipe, protocol = await loop.connect_write_pipe(asyncio.streams.FlowControlMixin, sink)
    return reader, asyncio.StreamWriter(pipe, protocol, None, loop)


async def main() -> None:
    # These came from the login session, which this node knows nothing of.
    if not Path(os.environ.get("XDG_RUNTIME_DIR", "/")).is_dir():
        os.environ.pop("XDG_RUNTIME_DIR")
        os.environ.pop("DBUS_SESSION_BUS_ADDRESS", None)
    reader, writer = await _take_stdio()
    writer.write(GREETING)
    node = Node(reader, writer)
    logger.addHandler(_Forwarder(node.link))
    await node.run()


if __name__ == "__main__":
    asyncio.run(main())
