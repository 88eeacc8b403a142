"""A job, seen from the machine that runs the eval: srun, and the calls over it."""

import asyncio
import contextlib
import itertools
import re
import shlex
import socket
from collections.abc import Callable
from typing import Any

from ..._errors import EngineError, SandboxError, host_errors
from ..._model.engine import Progress
from ..._runtime import reaper
from ..._runtime.logs import warn_once
from ..._runtime.paths import end_of_log
from ..._runtime.processes import Child
from ..._runtime.redact import redact
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks
from ..._runtime.trace import trace
from ..worker.calls import Caller, rebuild_error
from ..worker.link import GREETING, Link, Message
from ..worker.process import RUN_AGAIN
from . import queue
from .nagle import NoDelayConnection
from .request import srun_environment, without_time

# Slurm prints this before it signals a job's processes.
_NOTICE = re.compile(r"\*\*\* ((?:STEP|JOB) \S+ ON \S+ (?:CANCELLED|FAILED).*?) \*\*\*")
# Slurm signals a job's processes one by one. This is ample for it to reach the node program.
_SWEEP_SECONDS = 0.3
_REMOVAL_SECONDS = 120.0
_SAID_CHARACTERS = 4096
_SHORTEN = "Lower SlurmConfig.time_limit: `sinfo` shows each partition's limit."


class QueueTimeoutError(EngineError):
    pass


class _TimeRefusedError(EngineError):
    pass


class _Reader(asyncio.StreamReader):
    def __init__(self, on_bytes: Callable[[], None]) -> None:
        super().__init__(limit=1 << 20)
        self._on_bytes = on_bytes

    def feed_data(self, data: Any) -> None:
        self._on_bytes()
        super().feed_data(data)


class Job:
    def __init__(self, name: str, progress: Progress, *, is_step: bool) -> None:
        self.id = self.node = self.step = ""
        self.no_delay = NoDelayConnection()
        self.name, self._progress, self._is_step = name, progress, is_step
        self._log = reaper.temp_dir() / f"srun-{name}.log"
        self._log_size = 0
        # Once it runs, it ends by itself when our end of its stream closes. It may be waiting.
        self._ticket = None if is_step else queue.cancel_after_our_death(name)
        self._srun: Child | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._tasks = Tasks()
        self._is_linked = False
        self._ended: str | None = None
        self._went_silent = False

    @property
    def has_ended(self) -> bool:
        return self._ended is not None

    @property
    def place(self) -> str:
        return f"Slurm job {self.id}{f'.{self.step}' if self._is_step else ''} on {self.node}"

    async def submit(self, arguments: list[str], queue_timeout: float) -> None:
        """Returns when the node program is running."""
        if not self._is_step:
            await queue.require_chosen_cluster()
        try:
            await self._submit(arguments, queue_timeout)
        except _TimeRefusedError:
            if not self._is_step:
                raise
            # It is over the partition's limit, so the allocation ends first in any case.
            assert self._writer and self._ticket
            self._writer.transport.abort()
            self._ticket.release()
            await self._submit(without_time(arguments), queue_timeout)

    async def _submit(self, arguments: list[str], queue_timeout: float) -> None:
        argv, reader = [queue.program("srun"), *arguments], _Reader(self.no_delay.acknowledge)
        with trace("Slurm", shlex.join(argv)):
            with host_errors("start srun"), self._log.open("wb") as log:
                ours, theirs = socket_pair()
                with theirs:
                    self._writer = await _connect(ours, reader)
                    end, env = theirs.fileno(), srun_environment()
                    self._srun = await Child.start(argv, stdin=end, stdout=end, stderr=log, env=env)
            if self._is_step:  # only its srun knows of a step that waits
                self._ticket = reaper.end_process(self._srun.pid)
            await self._wait_for_greeting(reader, queue_timeout)
            if self._is_step and self._ticket:
                self._ticket.release()
        self.no_delay.borrow_from(self._srun.pid)
        self.link = Link(reader, self._writer, self._tasks)
        self._caller = Caller(self.link)
        self._is_linked = True
        self._tasks.start(self._receive())
        self._tasks.start(self._watch())
        self.id, self.step, self.node = await self.call("whereabouts")
        self._progress(f"Started {self.place}")

    async def _wait_for_greeting(self, reader: asyncio.StreamReader, queue_timeout: float) -> None:
        reporting = self._tasks.start(self._report_waiting())
        try:
            async with asyncio.timeout(queue_timeout) as deadline:
                watching = self._tasks.start(self._give_up_if_hopeless(deadline))
                try:
                    await reader.readuntil(GREETING)
                finally:
                    watching.cancel()
        except TimeoutError:
            if watching.done() and (reason := watching.result()):
                raise EngineError(
                    f"Slurm would never start the sandbox (reason: {reason}).",
                    remedy=_SHORTEN
                    if re.search("Time|Wall|Minutes", reason)
                    else "Ask for less, or name another account or QOS.",
                ) from None
            reason = None if self._is_step else await queue.pending_reason(self.name)
            raise QueueTimeoutError(
                f"Slurm did not start the sandbox in {queue_timeout:g} s"
                f"{f' (reason: {reason})' if reason else ''}.{self._said()}",
                remedy="Raise SlurmConfig.queue_timeout, ask for less, or run fewer samples at "
                "once with --max-sandboxes.",
            ) from None
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, OSError):
            await self._srun_exits_within(2)
            problem = f"Slurm could not start the sandbox.{self._said()}"
            if "Requested time limit is invalid" in problem:
                raise _TimeRefusedError(problem, remedy=_SHORTEN) from None
            raise EngineError(
                problem,
                remedy="Check the partition, account and resources, and that the nodes see this "
                "Python at the same path. `dash-sandboxes doctor --provider slurm` tries a job.",
            ) from None
        finally:
            reporting.cancel()

    async def _give_up_if_hopeless(self, deadline: asyncio.Timeout) -> str | None:
        """Slurm queues a job that is over a limit. The first listing may be older than the job."""
        for pause in () if self._is_step else (2, queue.LISTING_SECONDS, 60):
            await asyncio.sleep(pause)
            if (reason := await queue.hopeless_reason(self.name)) and not deadline.expired():
                deadline.reschedule(0)
                return reason
        return None

    async def _report_waiting(self) -> None:
        """From what srun prints: thousands of samples must not each poll the controller."""
        await asyncio.sleep(2)
        for pause in itertools.count(10, 60):
            said = end_of_log(self._log).rpartition("\n")[2].removeprefix("srun: ")
            self._progress(f"Waiting in Slurm's queue{f': {said}' if said else ''}")
            await asyncio.sleep(min(pause, 300))
            # Inspect hides a sample's progress by default, and a silent wait looks like a hang.
            warn_once("Some sandboxes are waiting in Slurm's queue: see `squeue --me`.")

    async def _receive(self) -> None:
        self._end(await self.link.receive(self._handle, self._look_for_notice))

    async def _watch(self) -> None:
        reason = await self.link.until_silent()
        self._went_silent = True
        self._end(reason)

    def _look_for_notice(self) -> None:
        """Whatever arrives after Slurm's notice may be the work of its signals."""
        with contextlib.suppress(OSError):
            if (size := self._log.stat().st_size) != self._log_size:
                self._log_size = size
                if _NOTICE.search(end_of_log(self._log)):
                    self._end("Slurm ended it")

    def _handle(self, message: Message) -> None:
        if "reply" in message:
            self._caller.take(message)
        elif "progress" in message:
            self._progress(message["progress"])
        elif "warning" in message:
            warn_once(message["warning"])
        elif "ended" in message:
            self._end(message["ended"])

    def _end(self, reason: str) -> None:
        self._ended = self._ended or reason
        self.link.drop_streams()
        self._caller.end()

    async def call(self, method: str, **arguments: object) -> Any:
        if self._ended:
            raise await self._loss()
        message = await self._caller.call(method, arguments)
        if self._ended:
            raise await self._loss()
        if "error" in message:
            raise rebuild_error(self.place, **message["error"])
        return message["result"]

    async def confirm_running(self) -> None:
        """Something in the sandbox died. Raise unless the job outlives it."""
        if not self._ended:
            await asyncio.sleep(_SWEEP_SECONDS)
        await self.call("whereabouts")

    async def _loss(self) -> SandboxError:
        if not (self._went_silent or _NOTICE.search(end_of_log(self._log))):
            await self._srun_exits_within(2)  # it may have more to say
        notice = _NOTICE.search(end_of_log(self._log))
        detail = f"{notice[1]}." if notice else f"{self._ended}.{self._said()}"
        return EngineError(
            f"{self.place if self.id else 'The Slurm job'} is lost, with its sandbox: {detail}",
            remedy="Raise SlurmConfig.time_limit, or the allocation's time."
            if "TIME LIMIT" in detail
            else RUN_AGAIN,
        )

    def _said(self) -> str:
        said = redact(end_of_log(self._log))[-_SAID_CHARACTERS:]
        return f" It said:\n{said}" if said else ""

    async def _srun_exits_within(self, seconds: float) -> bool:
        return self._srun is None or await self._srun.exits_within(seconds)

    def outlast_us(self) -> None:
        if self._ticket:
            self._ticket.release()

    async def stop(self) -> None:
        """Have the node remove its sandboxes. Cancel the job only if it will not."""
        if self._is_linked and not self._went_silent:
            self.link.send(stop=True)
            await self._srun_exits_within(_REMOVAL_SECONDS)
        if self._srun and self._srun.returncode != 0:
            with contextlib.suppress(EngineError):
                if not self._is_step:
                    await queue.cancel_job(self.name)
                elif self.id:
                    await queue.cancel_step(f"{self.id}.{self.step}")
            await self._srun.end()
        self._srun = None
        await self.disconnect()
        if self._ticket:
            self._ticket.release()

    async def disconnect(self) -> None:
        if self._is_linked:
            self._is_linked = False
            self._end("it was stopped")
        self.no_delay.close()
        if self._writer:
            self._writer.transport.abort()
        with contextlib.suppress(OSError):
            self._log.unlink()
        await self._tasks.close()


async def _connect(stream: socket.socket, reader: asyncio.StreamReader) -> asyncio.StreamWriter:
    loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(reader)
    transport, _ = await loop.create_connection(lambda: protocol, sock=stream)
    return asyncio.StreamWriter(transport, protocol, reader, loop)
