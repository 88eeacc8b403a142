"""Commands: run to their end, or kept running with their streams open."""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterator

from .._errors import CommandTimeoutError, NotRunningError, UnsupportedError
from .._model.session import Command, ExecResult
from .._runtime.tasks import Tasks
from .calls import Call, Outcome, Run
from .errnos import os_error
from .exchange import Exchange
from .frames import Frame, Operation, Stage, ToGuest, ToHost
from .output import Pipe, Tails
from .signals import linux_signal
from .timers import Timers

# How much of a spawned process's output may lie unread before it has to wait.
_UNREAD_OUTPUT = 8 << 20
_CTRL_D = b"\x04"
# After these keys a terminal holds no unfinished line: Enter, and Ctrl with C, D, U, Z or \.
_LINE_ENDS = b"\n\r\x03\x04\x15\x1a\x1c"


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
    elif outcome.stage is Stage.TERMINAL:
        subject = f"cannot open a terminal for {subject}: /dev/ptmx"
        reason = "too many are open" if outcome.code == errno.ENOSPC else reason
    elif outcome.code == errno.ENOENT:
        code, reason = 127, reason if "/" in subject else "command not found"
    return code, f"{subject}: {reason}\n".encode(errors="replace")


class Spawned:
    """A running command. Its streams end when it has an exit code, or a reason for having none."""

    def __init__(self, run: Run, command: Command, tasks: Tasks, *, tty: bool) -> None:
        self.stdout, self.stderr = Pipe(_UNREAD_OUTPUT), Pipe(_UNREAD_OUTPUT)
        self.pid = 0
        self.found_no_free_terminal = False
        self._tty = tty
        self._is_in_a_line = False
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
        with contextlib.suppress(TimeoutError):
            async with self.time_limit(timeout):
                await asyncio.wait([self._task])
        return self.exit_code()

    @contextlib.asynccontextmanager
    async def time_limit(self, seconds: float | None) -> AsyncIterator[None]:
        """Like `asyncio.timeout`, in the time that the command has had to run."""
        uncounted = self._exchange.uncounted_seconds if self._exchange else lambda: 0.0
        async with asyncio.timeout(None) as limit:
            with contextlib.closing(Timers(uncounted)) as timers:
                if seconds is not None:
                    timers.after(seconds, lambda: limit.reschedule(0))
                yield

    async def write(self, data: bytes) -> None:
        async with self._writing:
            if not self._exchange or self._exchange.has_ended or not self._takes_input:
                raise BrokenPipeError(errno.EPIPE, "The process has ended, or its stdin is closed")
            if data:
                self._is_in_a_line = data[-1] not in _LINE_ENDS
            await self._exchange.write(data)

    async def close_stdin(self) -> None:
        async with self._writing:
            if self._exchange and self._tty:
                # Inside a line, the first only hands that line over.
                keys, self._is_in_a_line = _CTRL_D * (1 + self._is_in_a_line), False
                await self._exchange.write(keys)
            elif self._exchange and self._takes_input:
                self._exchange.send(ToGuest.END_INPUT)
                self._takes_input = False

    async def resize(self, rows: int, columns: int) -> None:
        if not self._tty:
            raise UnsupportedError(
                "The process has no terminal to resize.", remedy="Spawn it with tty=True."
            )
        if self._exchange:
            self._exchange.send(ToGuest.RESIZE, rows, columns)

    async def kill(self, signal: int) -> None:
        if self._exchange:
            self._exchange.send(ToGuest.SIGNAL, linux_signal(signal))

    async def _run(self, run: Run, command: Command) -> int:
        operation = Operation.TERMINAL if self._tty else Operation.EXEC
        outcome = await run(Call(operation, command, self._take_output, self._on_start))
        if not outcome.stage:
            return outcome.code
        code, message = _never_ran(command, outcome)
        if outcome.stage is Stage.TERMINAL and outcome.code == errno.ENOSPC:
            self.found_no_free_terminal = True
        (self.stdout if self._tty else self.stderr).unread(message)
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
