"""The process that holds one sample's networks, answers its lookups and carries its connections.

It ends when its link does. One that is kept only loses its way out then, and ends with the last
process on its networks. Nothing that a sandbox sends is parsed anywhere else.
"""

import asyncio
import contextlib
import errno
import functools
import os
import socket
from collections.abc import Coroutine
from typing import Any

import psutil
from pydantic import TypeAdapter

from ..._egress import tls
from ..._egress.dialing import Dialer
from ..._egress.gate import Gate
from ..._errors import EngineError
from ..._model.engine import PublishedPort
from ..._runtime.processes import Child
from ..._runtime.tasks import Tasks, finish_all
from ..host_processes import is_running
from . import uplinks
from .calls import Answerer, outcome_of
from .doors import Doors
from .layout import Layout
from .link import Link, Message
from .name_server import NameServer
from .namespaces import processes_in
from .pacing import Pace
from .published import publish
from .tunnels import MOST_TUNNELS, Tunnels
from .wiring import Wired, wire

_LAYOUT = TypeAdapter(Layout)
_POLL_SECONDS = 0.2
_RESTART_SECONDS = 10.0
_REMEDIES = {
    errno.ENOSPC: "Ask an administrator to raise the sysctl user.max_net_namespaces.",
    errno.EOPNOTSUPP: "Ask an administrator for `modprobe -a bridge veth`.",
    errno.EROFS: "Inside a container, /proc/sys must be writable.",
}

tls.context()  # in the worker, so that no gateway has to make its own


class GatewayProcess:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks = Tasks()
        self._link = Link(reader, writer, self._tasks)
        self._calls = Answerer(self._link, self._tasks, self._answer)
        self._ended = asyncio.Event()
        self._is_kept = False
        self._wired: Wired | None = None
        self._doors: Doors | None = None
        self._name_servers: list[NameServer] = []
        self._uplinks: list[Child] = []
        self._changing = asyncio.Lock()

    async def run(self, worker: int) -> None:
        """`worker` is a pipe that ends with it."""
        loop = asyncio.get_running_loop()
        self._link.send(pid=os.getpid())
        loop.add_reader(worker, self._end, "its worker has gone")
        self._tasks.start(self._link.receive(self._calls.take)).add_done_callback(self._end)
        await self._ended.wait()
        loop.remove_reader(worker)
        await self._calls.cancel_all()
        await finish_all(*(each.end(0.5) for each in self._uplinks))
        if self._is_kept and self._wired:
            await self._do_set_allowed_hosts([])
            for server in self._name_servers:
                server.is_online = False
            await self._until_unused(self._wired)

    def _end(self, reason: object) -> None:
        if not self._ended.is_set():
            self._link.send(ended=reason if isinstance(reason, str) else "its link ended")
            self._ended.set()

    def _serve(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """If it fails unseen, the sandbox would go on with a broken network and be scored."""

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                self._end(f"it failed with {task.exception()!r}")

        task = self._tasks.start(work)
        task.add_done_callback(ended)
        return task

    async def _until_unused(self, wired: Wired) -> None:
        """So it goes with its containers, whoever removes them and however."""
        namespaces, idle = list(wired.services.values()), 0.0
        while True:
            if pid := next(processes_in(namespaces), None):
                idle = 0.0
                with contextlib.suppress(psutil.Error):
                    process = psutil.Process(pid)
                    while is_running(process):
                        await asyncio.sleep(_POLL_SECONDS)
            elif idle >= (_RESTART_SECONDS if self._layout.restarts else 0):
                return
            else:
                await asyncio.sleep(1)
                idle += 1

    async def _answer(self, method: str, arguments: Message) -> Message:
        return await outcome_of(functools.partial(getattr(self, f"_do_{method}"), **arguments))

    async def _do_build(
        self, layout: Message, proxies: dict[str, str], uplink: str | None, keep: bool
    ) -> Message:
        self._layout = _LAYOUT.validate_python(layout)
        self._gate = Gate(
            self._layout.allow_hosts,
            Dialer(proxies).dial,
            warn=lambda text: self._link.send(warning=text),
            fail=self._end,
        )
        try:
            self._wired = await wire(self._layout)
            await self._serve_names(self._wired)
            if any(bridge.gateway for bridge in self._layout.bridges.values()):
                self._doors = Doors(self._layout, self._wired.gateway, self._gate, self._serve)
                await self._doors.watch()
                await self._doors.open_allowed_ports()
        except OSError as error:
            remedy = _REMEDIES.get(error.errno or 0)
            raise EngineError(
                f"Cannot make the sample's networks: {error}.", remedy=remedy
            ) from error
        ports = self._publish(self._wired)
        if uplink:
            await self._put_online(self._wired, uplink)
        self._is_kept = keep
        paths = {name: each.path for name, each in self._wired.services.items()}
        return {"namespaces": paths, "ports": ports}

    async def _serve_names(self, wired: Wired) -> None:
        pace = Pace()
        for name, member in self._layout.members.items():
            if member.interfaces:
                server = NameServer(name, self._layout, wired.services[name], self._gate)
                await server.listen()
                self._name_servers.append(server)
                self._serve(server.serve(pace))

    def _publish(self, wired: Wired) -> dict[str, list[PublishedPort]]:
        return {
            name: [
                publish(name, port, wired.services[name], outer.bare_addresses[0], self._tasks)
                for port in member.ports
            ]
            for name, member in self._layout.members.items()
            if (outer := member.outer_interface)
        }

    async def _put_online(self, wired: Wired, program: str) -> None:
        online = [name for name, each in self._layout.members.items() if each.reach == "online"]
        for name in online:
            self._uplinks.append(await uplinks.start(program, wired.services[name]))
            self._link.send(helper=self._uplinks[-1].pid)
        for name, uplink in zip(online, self._uplinks, strict=True):
            await uplinks.until_up(name, uplink, wired.services[name])
            uplink.exited.add_done_callback(lambda _: self._end("a service's way out has gone"))

    async def _do_dial_through_link(self) -> None:
        self._gate.dial, self._gate.room = Tunnels(self._link, None).dial, MOST_TUNNELS

    async def _do_set_allowed_hosts(self, hosts: list[str]) -> None:
        async with self._changing:
            if self._doors:
                self._doors.catch_up()
                await self._gate.allow(hosts)
                await self._doors.open_allowed_ports()

    async def _do_record(self) -> dict[str, Any]:
        if self._doors:
            self._doors.catch_up()
        return self._gate.tally.as_data()

    async def _do_keep(self) -> None:
        self._is_kept = True


async def serve(stream: socket.socket, worker: int) -> None:
    await GatewayProcess(*await asyncio.open_connection(sock=stream)).run(worker)
