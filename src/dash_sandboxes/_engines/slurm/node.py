"""The program that a job runs. It starts the job's sandboxes, and relays their streams.

It removes them and exits when it is told to, when its stream ends, when the heartbeats stop,
or when Slurm signals it.
"""

import asyncio
import functools
import logging
import os
import signal
from pathlib import Path

from ..._model.checks import Check
from ..._runtime.logs import logger
from ..._runtime.tasks import Tasks, finish_all, shielded
from ..worker.calls import Answerer, outcome_of
from ..worker.link import GREETING, Link, Message
from . import node_checks
from .hosted import REMOVED, Hosted

# Slurm sends a signal to every process of the job, so any of these has hit the sandbox too.
# TSTP announces a suspension, during which commands would run out of time through no fault.
_ENDING_SIGNALS = ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU", "TSTP")
# scancel sends CONT to all processes before it sends TERM to any.
_HOLD_SECONDS = 3.0


class Node:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._tasks = Tasks()
        self.link = Link(reader, writer, self._tasks, may_relay=self._until_trusted)
        self._loop = asyncio.get_running_loop()
        self._done = asyncio.Event()
        self._held_until = 0.0
        self._calls = Answerer(self.link, self._tasks, self._answer)
        self._sandboxes: dict[str, Hosted] = {}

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
                await self._remove()

    def _on_host_gone(self, _: object) -> None:
        if not any(each.is_kept for each in self._sandboxes.values()):
            self._done.set()
            return
        for name, sandbox in self._sandboxes.items():
            self._tasks.start(sandbox.cut_off() if sandbox.is_kept else self._do_remove(name))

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
        await finish_all(*map(self._do_remove, self._sandboxes))

    def _handle(self, message: Message) -> None:
        if "stop" in message:
            self._done.set()
        elif not self._done.is_set():
            self._calls.take(message)

    async def _answer(self, method: str, arguments: Message) -> Message:
        if own := getattr(self, f"_do_{method}", None):
            outcome = await outcome_of(functools.partial(own, **arguments))
        else:
            name = arguments.pop("sandbox")
            if method in ("deploy", "fork"):
                self._sandboxes[name] = Hosted(self.link, self._sandboxes)
            sandbox = self._sandboxes.get(name)
            outcome = await sandbox.answer(method, arguments) if sandbox else REMOVED
        await self._until_trusted()
        return outcome

    async def _do_whereabouts(self) -> list[str]:
        return [os.environ[name] for name in ("SLURM_JOB_ID", "SLURM_STEP_ID", "SLURMD_NODENAME")]

    async def _do_remove(self, sandbox: str) -> None:
        if hosted := self._sandboxes.get(sandbox):
            await shielded(hosted.remove())
            self._sandboxes.pop(sandbox, None)

    async def _do_job_limits(self) -> Check:
        return node_checks.job_limits()

    async def _do_engine_checks(self, engine: str) -> list[Check] | None:
        return await node_checks.engine_checks(engine)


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
