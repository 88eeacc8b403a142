"""Commands: run to their end, or kept running with their streams open."""

import asyncio
import errno

from .._errors import CommandTimeoutError, NotRunningError
from .._model.session import Command, ExecResult
from .._runtime.tasks import Tasks
from .calls import Call, Outcome, Run
from .errnos import os_error
from .exchange import Exchange
from .frames import Frame, Operation, Stage, ToGuest, ToHost
from .output import Pipe, Tails
from .signals import linux_signal

# How much of a spawned process's output may lie unread before it has to wait.
_UNREAD_OUTPUT = 8 << 20


async def run_command(run: Run, command: Command) -> ExecResult:
    tails = Tails(command.output_limit)
    outcome = await run(Call(Operation.EXEC, command, tails))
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
        return ExecResult(code, b"", message)
    return ExecResult(outcome.code, bytes(tails.stdout), bytes(tails.stderr), tails.truncated)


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
    """A running command. Its streams end when it has an exit code, or a reason for having none."""

    def __init__(self, run: Run, command: Command, tasks: Tasks) -> None:
        self.stdout, self.stderr = Pipe(_UNREAD_OUTPUT), Pipe(_UNREAD_OUTPUT)
        self.pid = 0
        self._exchange: Exchange | None = None
        self._started = asyncio.Event()
        self._takes_input = True
        self._writing = asyncio.Lock()
        self._task = tasks.start(self._run(run, command))
        self._task.add_done_callback(self._ended)

    async def started(self) -> None:
        try:
            await self._started.wait()
        except asyncio.CancelledError:
            self.cancel()
            raise
        self.exit_code()

    def cancel(self) -> None:
        """Stop a command that nobody is left to hold."""
        self._task.cancel()

    def exit_code(self) -> int | None:
        """None while it runs. Raises why there will be none."""
        if self._task.cancelled():
            raise NotRunningError("The process's sandbox has been stopped.")
        return self._task.result() if self._task.done() else None

    async def wait(self, timeout: float | None) -> int | None:
        await asyncio.wait([self._task], timeout=timeout)
        return self.exit_code()

    async def write(self, data: bytes) -> None:
        async with self._writing:
            if not self._exchange or self._exchange.has_ended or not self._takes_input:
                raise BrokenPipeError(errno.EPIPE, "The process has ended, or its stdin is closed")
            await self._exchange.write(data)

    async def close_stdin(self) -> None:
        async with self._writing:
            if self._exchange and self._takes_input:
                self._exchange.send(ToGuest.END_INPUT)
            self._takes_input = False

    async def kill(self, signal: int) -> None:
        if self._exchange:
            self._exchange.send(ToGuest.SIGNAL, linux_signal(signal))

    async def _run(self, run: Run, command: Command) -> int:
        outcome = await run(Call(Operation.EXEC, command, self._take_output, self._on_start))
        if not outcome.stage:
            return outcome.code
        code, message = _never_ran(command, outcome)
        self.stderr.unread(message)
        return code

    async def _on_start(self, exchange: Exchange) -> None:
        self._exchange, self.pid = exchange, exchange.pid or 0
        self._started.set()

    def _take_output(self, exchange: Exchange, frame: Frame) -> None:
        (self.stderr if frame.type is ToHost.STDERR else self.stdout)(exchange, frame)

    def _ended(self, _: object) -> None:
        self._started.set()
        self.stdout.end()
        self.stderr.end()
