"""A sample's gateway, as an engine sees it."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import psutil

from ..._errors import EngineError
from ..._model.engine import Identity, PublishedPort
from ..._model.record import SandboxRecord, record_from
from ..._runtime import reaper
from ..._runtime.logs import warn_once
from ..._runtime.redact import printable
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks, shielded
from .calls import Caller, rebuild_error
from .link import Link, Message
from .planning import OwnNetworks
from .process import RUN_AGAIN, is_at_work, worker_of

_ANSWER_SECONDS = 120.0
_EXIT_SECONDS = 5.0


class Gateway:
    def __init__(self, networks: OwnNetworks, identity: Identity) -> None:
        self.layout = networks.layout
        self._networks, self._identity = networks, identity
        self._tasks = Tasks()
        self._writer: asyncio.StreamWriter | None = None
        self._process: psutil.Process | None = None
        self._helpers: list[tuple[psutil.Process, reaper.Ticket]] = []
        self._ended: str | None = None
        # By the name of each of the layout's members.
        self.namespaces: Mapping[str, str] = {}
        self.ports: Mapping[str, tuple[PublishedPort, ...]] = {}

    async def open(self) -> None:
        """If it fails or is cancelled, `close` is still to be called."""
        self._worker = await worker_of(self._networks.launcher)
        ours, theirs = socket_pair()
        with theirs:
            reader, self._writer = await asyncio.open_connection(sock=ours, limit=1 << 20)
            await self._worker.ask(b"G", theirs)
        self._link = Link(reader, self._writer, self._tasks)
        self._caller = Caller(self._link)
        self._tasks.start(self._receive())
        built = await self._call(
            "build",
            layout=self.layout,
            proxies=self._networks.proxies,
            uplink=self._networks.uplink,
            keep=self._identity.keep,
        )
        self.namespaces = built["namespaces"]
        self.ports = {
            name: tuple(PublishedPort(**port) for port in ports)
            for name, ports in built["ports"].items()
        }

    @property
    def user_namespace(self) -> str:
        assert self._process
        return f"/proc/{self._process.pid}/ns/user"

    async def _receive(self) -> None:
        await self._link.receive(self._handle)
        self._end("it has gone")

    def _handle(self, message: Message) -> None:
        if "reply" in message:
            self._caller.take(message)
        elif "warning" in message:
            warn_once(printable(message["warning"]))
        elif "ended" in message:
            self._end(message["ended"])
        with contextlib.suppress(psutil.Error):
            if "pid" in message:
                self._process = psutil.Process(message["pid"])
            elif "helper" in message:  # it would outlive a gateway that is killed
                helper = psutil.Process(message["helper"])
                self._helpers.append((helper, reaper.end_process(helper.pid)))

    def _end(self, reason: str) -> None:
        self._ended = self._ended or reason
        self._caller.end()

    async def _call(self, method: str, **arguments: object) -> Any:
        self.require_alive()
        reply: Message = {}
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                reply = await self._caller.call(method, arguments)
        except TimeoutError:
            self._end("it does not answer")
        if "error" in reply:
            raise rebuild_error("", **reply["error"])
        if "result" not in reply:
            raise self._loss()
        return reply["result"]

    def require_alive(self) -> None:
        """Asked after calls. One may have failed for its death, before its link is seen to end."""
        watched = filter(None, (self._process, *(helper for helper, _ in self._helpers)))
        if not self._ended and not all(is_at_work(each.pid) for each in watched):
            self._end("it was killed or stopped")
        if self._ended:
            raise self._loss()

    def _loss(self) -> EngineError:
        said = self._worker.last_words
        if not self._process:
            problem = f"The worker that makes a sample's networks did not start.{said}"
            return EngineError(problem, remedy=self._networks.launcher.remedy)
        problem = f"The sandbox has lost its network, with its gateway: {self._ended}.{said}"
        return EngineError(problem, remedy=RUN_AGAIN)

    async def dial_through(self, link: Link) -> None:
        """From now on, the far end of `link` makes its connections."""
        self._link.on_tunnel, link.on_tunnel = link.write, self._link.write
        await self._call("dial_through_link")

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        await self._call("set_allowed_hosts", hosts=hosts)

    async def record(self) -> SandboxRecord:
        return record_from({"name": self._identity.name, **await self._call("record")})

    async def keep(self) -> None:
        """Its networks and names last as long as their containers. Its way out ends now."""
        with contextlib.suppress(EngineError):
            await self._call("keep")
        await self._disconnect()

    async def close(self) -> None:
        """Repeatable, and not cut short."""
        await shielded(self._close())

    async def _close(self) -> None:
        process = self._process
        await self._disconnect()
        if process:
            with contextlib.suppress(psutil.Error):
                process.kill()
            deadline = asyncio.get_running_loop().time() + _EXIT_SECONDS
            # Only then are its published ports free for the next sample.
            while _holds_files(process) and asyncio.get_running_loop().time() < deadline:
                await asyncio.sleep(0.001)

    async def _disconnect(self) -> None:
        if self._writer:
            self._writer.transport.abort()
        await self._tasks.close()
        if hasattr(self, "_caller"):
            self._end("it was closed")
        while self._helpers:
            helper, ticket = self._helpers.pop()
            with contextlib.suppress(psutil.Error):
                helper.kill()
            ticket.release()


def _holds_files(process: psutil.Process) -> bool:
    """It looks like a zombie as soon as its first thread has gone."""
    try:
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return process.is_running() and (not is_zombie or process.num_threads() > 1)
    except psutil.Error:
        return False
