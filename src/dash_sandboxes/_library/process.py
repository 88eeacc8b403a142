"""A command that `spawn` started, for async and for blocking callers."""

import signal as signals
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from .._channel.commands import Spawned
from .._channel.output import Pipe
from .._errors import CommandTimeoutError, SandboxError
from .._model.arguments import as_bytes
from .._runtime.loop import call, call_sync, soon
from .blocking import Blocking, blocking


class Output:
    """One of a process's streams. Iterating gives bytes as they arrive."""

    def __init__(self, spawned: Spawned, pipe: Pipe) -> None:
        self._spawned = spawned
        self._pipe = pipe

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self._next():
            yield data

    async def read(self) -> bytes:
        """Everything, up to the end."""
        return await self._take(self._pipe.read_all, needs_end=True)

    async def readline(self) -> bytes:
        """With its newline. Empty at the end."""
        return await self._take(self._pipe.read_line)

    async def _next(self) -> bytes:
        return await self._take(self._pipe.read)

    async def _take(self, read: Callable[[], Awaitable[bytes]], needs_end: bool = False) -> bytes:
        data = b""

        async def checked() -> bytes:
            nonlocal data
            data = await read()
            if needs_end or not data:
                self._spawned.exit_code()  # output that broke off must not look complete
            return data

        async def put_back() -> None:
            self._pipe.unread(data)

        try:
            return await call(checked())
        except BaseException:
            soon(put_back)  # not as the call's `undo`, which the next read could overtake
            raise


class Process:
    """A running command. It has to wait once 8 MiB of one of its streams lies unread."""

    def __init__(self, spawned: Spawned) -> None:
        self._spawned = spawned
        self.pid = spawned.pid
        self.stdout = Output(spawned, spawned.stdout)
        self.stderr = Output(spawned, spawned.stderr)

    @property
    def returncode(self) -> int | None:
        try:
            return self._spawned.exit_code()
        except SandboxError:
            return None

    async def write(self, data: str | bytes) -> None:
        await call(self._spawned.write(as_bytes(data)))

    async def close_stdin(self) -> None:
        await call(self._spawned.close_stdin())

    async def kill(self, signal: int = signals.SIGKILL) -> None:
        """Signal its process group. Does nothing once it has ended."""
        if not 0 < signal <= 64:
            raise ValueError(f"{signal} is not a signal.")
        await call(self._spawned.kill(signal))

    async def wait(self, timeout: float | None = None) -> int:
        """Its exit code. After a timeout or a cancellation it keeps running."""
        code = await call(self._spawned.wait(timeout))
        if code is None:
            raise CommandTimeoutError(f"The process is still running after {timeout:g} seconds.")
        return code


class SyncOutput(Blocking[Output]):
    def __init__(self, output: Output) -> None:
        self._async = output

    def __iter__(self) -> Iterator[bytes]:
        while data := call_sync(self._async._next()):
            yield data

    read = blocking(Output.read)
    readline = blocking(Output.readline)


class SyncProcess(Blocking[Process]):
    """`Process`, with methods that block."""

    def __init__(self, process: Process) -> None:
        self._async = process
        self.pid = process.pid
        self.stdout = SyncOutput(process.stdout)
        self.stderr = SyncOutput(process.stderr)

    @property
    def returncode(self) -> int | None:
        return self._async.returncode

    write = blocking(Process.write)
    close_stdin = blocking(Process.close_stdin)
    kill = blocking(Process.kill)
    wait = blocking(Process.wait)
