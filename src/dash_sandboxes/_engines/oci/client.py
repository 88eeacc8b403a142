"""The monitor, as the engine sees it."""

import asyncio
import socket
from pathlib import Path
from typing import Any

from ..._errors import EngineError
from ..._runtime.once import Once, per_process
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks
from ..worker.calls import Caller, rebuild_error
from ..worker.launcher import Launcher
from ..worker.link import Message
from ..worker.packets import Packets
from ..worker.process import RUN_AGAIN, Worker, worker_of

_START_SECONDS = 120.0


class Monitor:
    def __init__(self, launcher: Launcher, worker: Worker, stream: socket.socket) -> None:
        self.launcher = launcher
        self.pid = 0
        self.is_lost = False
        self._worker = worker
        self._link = Packets(stream)
        self._caller = Caller(self._link)
        self.settled = asyncio.Event()
        _tasks().start(self._receive())

    async def _receive(self) -> None:
        await self._link.receive(self._handle)
        self.is_lost = True
        self._caller.end()
        self.settled.set()

    def _handle(self, message: Message) -> None:
        if "reply" in message:
            self._caller.take(message)
        else:
            self.pid = message["pid"]
            self.settled.set()

    async def call(self, method: str, folder: Path, **arguments: object) -> Any:
        self.require_alive()
        reply = await self._caller.call(method, {"folder": str(folder), **arguments})
        if "error" in reply:
            raise rebuild_error("", **reply["error"])
        if "result" not in reply:
            self.require_alive()
        return reply["result"]

    def require_alive(self) -> None:
        if self.is_lost:
            problem = f"The process that watches the sandboxes has gone.{self._worker.last_words}"
            raise EngineError(problem, remedy=RUN_AGAIN)


_tasks = per_process(Tasks)
_monitors = per_process(lambda: Once[Monitor](_tasks()))


async def monitor_of(launcher: Launcher) -> Monitor:
    known = _monitors().results.get(launcher)
    if known and known.is_lost:
        del _monitors().results[launcher]
    return await _monitors().get(launcher, lambda: _start(launcher))


async def _start(launcher: Launcher) -> Monitor:
    worker = await worker_of(launcher)
    ours, theirs = socket_pair(socket.SOCK_SEQPACKET)
    with theirs:
        monitor = Monitor(launcher, worker, ours)
        await worker.ask(b"M", theirs)
    async with asyncio.timeout(_START_SECONDS):
        await monitor.settled.wait()
    if not monitor.pid:
        problem = f"The worker that starts containers did not start.{worker.last_words}"
        raise EngineError(problem, remedy=launcher.remedy)
    return monitor
