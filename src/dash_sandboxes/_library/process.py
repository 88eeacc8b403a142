"""A command that `spawn` started, for async and for blocking callers."""

import contextlib
import functools
import signal as signals
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from typing import Any, Concatenate, ParamSpec

from .._channel.commands import Spawned
from .._channel.output import Pipe
from .._errors import CommandTimeoutError, SandboxError
from .._model.arguments import as_bytes, as_separator, as_whole_number, check_read_timeout
from .._runtime.loop import call, call_sync, soon
from .blocking import Blocking, blocking

P = ParamSpec("P")
Reading = Coroutine[Any, Any, bytes]

_QUOTED_BYTES = 200
_LARGEST_SIDE = 65535


class Output:
    """One of a process's streams. Iterating gives bytes as they arrive.

    A read that times out, fails or is cancelled takes nothing, so the next one loses nothing.
    """

    def __init__(self, spawned: Spawned, pipe: Pipe) -> None:
        self._spawned = spawned
        self._pipe = pipe

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self._next():
            yield data

    async def read(self, n: int = -1, *, timeout: float | None = None) -> bytes:
        """Up to `n` bytes, as soon as there are any. Without `n`, everything up to the end."""
        most = as_whole_number("n", n, -1, sys.maxsize)
        if most < 0:
            return await self._take(self._pipe.read_all, timeout, "the end", needs_end=True)
        return await self._take(lambda: self._pipe.read(most), timeout, "more")

    async def readline(self, *, timeout: float | None = None) -> bytes:
        """With its newline. Empty at the end."""
        return await self._take(self._pipe.read_line, timeout, "a whole line")

    async def readuntil(self, separator: str | bytes, *, timeout: float | None = None) -> bytes:
        """Up to and with the separator. Raises `EOFError` if the output ends without one."""
        wanted = as_separator(separator)

        async def read() -> bytes:
            if data := await self._pipe.read_until(wanted):
                return data
            code = self._spawned.exit_code()
            raise EOFError(
                f"The process exited with {code} before it printed {separator!r}. {self._unread()}"
            )

        return await self._take(read, timeout, repr(separator))

    async def _next(self) -> bytes:
        return await self._take(self._pipe.read, None, "more")

    async def _take(
        self,
        read: Callable[[], Awaitable[bytes]],
        timeout: float | None,
        awaited: str,
        needs_end: bool = False,
    ) -> bytes:
        check_read_timeout(timeout)

        async def in_time() -> bytes:
            try:
                async with self._spawned.time_limit(timeout):
                    return await read()
            except TimeoutError:
                words = self._pipe.last_words().decode(errors="replace")
                is_stdout = self._pipe is self._spawned.stdout
                raise CommandTimeoutError(
                    f"Waited {timeout:g} seconds for {awaited} in the process's output. "
                    f"{self._unread()}",
                    stdout=words if is_stdout else "",
                    stderr="" if is_stdout else words,
                ) from None

        with self._putting_back() as noting:

            async def checked() -> bytes:
                data = await noting(in_time())
                if needs_end or not data:
                    self._spawned.exit_code()  # output that broke off must not look complete
                return data

            return await call(checked())

    @contextlib.contextmanager
    def _putting_back(self) -> Iterator[Callable[[Reading], Reading]]:
        """If the block fails, what a read inside the given wrapper took is unread again."""
        data = b""

        async def noting(reading: Reading) -> bytes:
            nonlocal data
            data = await reading
            return data

        async def put_back() -> None:
            self._pipe.unread(data)

        try:
            yield noting
        except BaseException:
            soon(put_back)  # not as the call's `undo`, which the next read could overtake
            raise

    def _unread(self) -> str:
        tail = self._pipe.last_words()[-_QUOTED_BYTES:]
        return f"What is still unread ends with {tail!r}." if tail else "Nothing lies unread."


class Process:
    """A running command. It has to wait once 8 MiB of one of its streams lies unread.

    `stdout` and `stderr` can be iterated for bytes as they arrive, and have these methods:

    - `read()` gives everything up to the end, and `read(n)` up to `n` bytes as soon as any come.
    - `readline()` gives a line with its newline, and b"" at the end.
    - `readuntil(separator)` includes the separator, and raises `EOFError` if none comes.

    Each takes `timeout=` in seconds, where 0 takes only what has arrived. A read that times out
    raises `CommandTimeoutError` with the last 16 KiB that lie unread, and the process runs on. A
    read that fails or is cancelled consumes nothing. One that cannot fit in the host's memory
    raises `OutputLimitError`: iterate instead.
    """

    def __init__(self, spawned: Spawned) -> None:
        self._spawned = spawned
        self.pid = spawned.pid
        self.stdout = Output(spawned, spawned.stdout)
        self.stderr = Output(spawned, spawned.stderr)

    @property
    def returncode(self) -> int | None:
        """None while it runs, or if it was lost with its sandbox. `wait` raises the reason."""
        try:
            return self._spawned.exit_code()
        except SandboxError:
            return None

    async def write(self, data: str | bytes) -> None:
        """Write to its stdin. Raises `BrokenPipeError` once that is closed or it has ended."""
        await call(self._spawned.write(as_bytes(data)))

    async def close_stdin(self) -> None:
        """On a terminal this types Ctrl-D, and more can be written afterwards.

        Wait for the prompt first: a line editor misses a Ctrl-D that came before it started.
        """
        await call(self._spawned.close_stdin())

    async def resize(self, rows: int, columns: int) -> None:
        """Set the size of its terminal. Does nothing once it has ended."""
        rows = as_whole_number("rows", rows, 1, _LARGEST_SIDE)
        columns = as_whole_number("columns", columns, 1, _LARGEST_SIDE)
        await call(self._spawned.resize(rows, columns))

    async def kill(self, signal: int = signals.SIGKILL) -> None:
        """Signal its process group, and its terminal's foreground job, unless it has ended.

        A shell's background jobs on that terminal run on.
        """
        if not 0 < signal <= 64:
            raise ValueError(f"{signal} is not a signal.")
        await call(self._spawned.kill(signal))

    async def wait(self, timeout: float | None = None) -> int:
        """Its exit code. After a timeout or a cancellation it keeps running."""
        code = await call(self._spawned.wait(timeout))
        if code is None:
            raise CommandTimeoutError(f"The process is still running after {timeout:g} seconds.")
        return code


def _blocking_read(
    method: Callable[Concatenate[Output, P], Reading],
) -> Callable[Concatenate[Blocking[Output], P], bytes]:
    """Like `blocking`, but a KeyboardInterrupt that comes just as the read ends loses nothing."""

    @functools.wraps(method)
    def wait(self: Blocking[Output], /, *args: P.args, **kwargs: P.kwargs) -> bytes:
        with self._async._putting_back() as noting:
            return call_sync(noting(method(self._async, *args, **kwargs)))

    return wait


class SyncOutput(Blocking[Output]):
    def __init__(self, output: Output) -> None:
        self._async = output

    def __iter__(self) -> Iterator[bytes]:
        while data := self._next():
            yield data

    read = _blocking_read(Output.read)
    readline = _blocking_read(Output.readline)
    readuntil = _blocking_read(Output.readuntil)
    _next = _blocking_read(Output._next)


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
    resize = blocking(Process.resize)
    kill = blocking(Process.kill)
    wait = blocking(Process.wait)
