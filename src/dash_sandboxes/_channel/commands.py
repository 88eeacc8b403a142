"""Commands: run to their end, or kept running with their streams open."""

from __future__ import annotations

import asyncio
import errno

from .._errors import CommandTimeoutError
from .._model.session import Command, Completed
from .._runtime.loop import background, mark_seen
from .calls import Call, Calls, Outcome
from .errnos import os_error
from .exchange import Exchange
from .frames import Frame, Operation, Stage, ToGuest, ToHost
from .output import Pipe, Tails

# How much of a spawned process's output may lie unread before it has to wait.
_UNREAD_OUTPUT = 8 << 20


async def run_command(calls: Calls, command: Command) -> Completed:
    tails = Tails(command.output_limit)
    call = _call(command)
    call.input, call.sink = command.input, tails
    outcome = await calls.run(call)
    if outcome.timed_out:
        silence = " and the sandbox did not answer" if outcome.no_response else ""
        raise CommandTimeoutError(
            f"Command timed out after {command.timeout:g} seconds{silence}.",
            stdout=tails.stdout.decode(errors="replace"),
            stderr=tails.stderr.decode(errors="replace"),
            reason="no_response" if outcome.no_response else "command",
        )
    if outcome.stage is Stage.EXEC and outcome.code in (errno.EACCES, errno.EPERM):
        raise os_error(outcome.code, command.argv[0])
    if outcome.stage:
        code, message = _never_ran(command, outcome)
        return Completed(code, b"", message)
    return Completed(outcome.code, bytes(tails.stdout), bytes(tails.stderr), tails.truncated)


def _call(command: Command) -> Call:
    return Call(
        Operation.EXEC,
        command.argv,
        command.user,
        command.cwd,
        command.env,
        timeout=command.timeout,
    )


def _never_ran(command: Command, outcome: Outcome) -> tuple[int, bytes]:
    """The exit code and message that a shell would give."""
    code, subject, reason = 126, command.argv[0], os_error(outcome.code).strerror
    if outcome.stage is Stage.CHDIR:
        subject = f"cannot change to the working directory {command.cwd}"
    elif outcome.stage is Stage.FORK:
        subject = f"cannot start {subject}"
    elif outcome.code == errno.ENOENT:
        code, reason = 127, reason if "/" in subject else "command not found"
    return code, f"{subject}: {reason}\n".encode(errors="replace")


class Spawned:
    """A running command. `result` gives its exit code, or raises why there is none."""

    def __init__(self, calls: Calls, command: Command) -> None:
        self.stdout, self.stderr = Pipe(_UNREAD_OUTPUT), Pipe(_UNREAD_OUTPUT)
        self.pid = 0
        self._exchange: Exchange | None = None
        self._started = asyncio.Event()
        self._input_closed = asyncio.Event()
        self._writing = asyncio.Lock()
        self.result = background(self._run(calls, command))
        self.result.add_done_callback(mark_seen)

    async def started(self) -> None:
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            self.result.cancel()
            raise
        if self.result.done():
            self.result.result()

    async def write(self, data: bytes) -> None:
        async with self._writing:
            if not self._exchange or self._exchange.ended.done() or self._input_closed.is_set():
                raise BrokenPipeError(errno.EPIPE, "The process has ended, or its stdin is closed")
            await self._exchange.write(data)

    async def close_stdin(self) -> None:
        async with self._writing:
            self._input_closed.set()

    async def kill(self, signal: int) -> None:
        if self._exchange:
            self._exchange.send(ToGuest.SIGNAL, signal)

    async def _run(self, calls: Calls, command: Command) -> int:
        call = _call(command)
        call.input, call.sink = self._hold_input, self._take_output
        try:
            outcome = await calls.run(call)
            if not outcome.stage:
                return outcome.code
            code, message = _never_ran(command, outcome)
            self.stderr.unread(message)
            return code
        finally:
            self._started.set()
            self.stdout.end()
            self.stderr.end()

    async def _hold_input(self, exchange: Exchange) -> None:
        self._exchange, self.pid = exchange, exchange.pid or 0
        self._started.set()
        await self._input_closed.wait()

    def _take_output(self, exchange: Exchange, frame: Frame) -> None:
        (self.stderr if frame.type is ToHost.STDERR else self.stdout)(exchange, frame)
