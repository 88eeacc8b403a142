"""A command that `spawn` started, for async and for blocking callers."""

from __future__ import annotations

import asyncio
import signal as signals
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

from .._channel.commands import Spawned
from .._channel.output import Pipe
from .._errors import CommandTimeoutError
from .._model.arguments import as_bytes
from .._runtime.loop import call, call_sync
from .blocking import Twin, blocking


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
        async def checked() -> bytes:
            data = await read()
            # Output that broke off with the sandbox must not look complete.
            if (needs_end or not data) and (error := self._spawned.result.exception()):
                self._pipe.unread(data)
                raise error
            return data

        return await call(checked(), self._pipe.unread)


class Process:
    """A running command. It has to wait once 8 MiB of one of its streams lies unread."""

    def __init__(self, spawned: Spawned) -> None:
        self._spawned = spawned
        self.pid = spawned.pid
        self.stdout = Output(spawned, spawned.stdout)
        self.stderr = Output(spawned, spawned.stderr)

    @property
    def returncode(self) -> int | None:
        result = self._spawned.result
        return result.result() if result.done() and not result.exception() else None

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
        await call(asyncio.wait([self._spawned.result], timeout=timeout))
        if not self._spawned.result.done():
            raise CommandTimeoutError(f"The process is still running after {timeout:g} seconds.")
        return self._spawned.result.result()


class SyncOutput(Twin[Output]):
    def __init__(self, output: Output) -> None:
        self._async = output

    def __iter__(self) -> Iterator[bytes]:
        while data := call_sync(self._async._next()):
            yield data

    read = blocking(Output.read)
    readline = blocking(Output.readline)


class SyncProcess(Twin[Process]):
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
