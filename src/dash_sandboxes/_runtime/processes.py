"""The one way to run a process. Nothing here blocks the loop.

asyncio's own subprocesses will not do. Their start blocks the loop, each holds a thread on Python
3.11, and they are killed with their transport, while a kept sandbox's must outlive ours.
"""

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

from .._errors import EngineError, host_errors
from . import reaper
from .redact import redact
from .spawning import spawn
from .tasks import shielded
from .trace import trace

_ERROR_CHARACTERS = 4096
_LONGEST_LINE = 64 << 10
_LARGEST_PIPE = 1 << 20

Descriptor = int | IO[bytes]


def require_program(name: str, remedy: str) -> str:
    if not (path := shutil.which(name)):
        raise EngineError(f"`{name}` is not installed, or not on PATH.", remedy=remedy)
    return str(Path(path).absolute())


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str = field(repr=False)
    stderr: str = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    @property
    def error_text(self) -> str:
        return redact(self.stderr).strip()[-_ERROR_CHARACTERS:] or f"exit code {self.returncode}"


class _Capture:
    """Reads a pipe until its process has exited: a daemon that it leaves may hold the pipe open."""

    def __init__(self, pipe: IO[bytes], on_line: Callable[[str], None] | None) -> None:
        self.data = bytearray()
        self._pipe, self._on_line = pipe, on_line
        self._loop = asyncio.get_running_loop()
        os.set_blocking(pipe.fileno(), False)
        self._loop.add_reader(pipe, self._read)

    def finish(self) -> None:
        for _ in range(_LARGEST_PIPE // _LONGEST_LINE):  # that daemon may also write without end
            if self._pipe.closed or not self._read():
                break
        self._close()

    def _read(self) -> bool:
        piece = self._pipe.read(_LONGEST_LINE)  # None if there is nothing yet
        self.data += piece or b""
        if piece == b"":
            self._close()
        elif self._on_line:
            *lines, rest = self.data.split(b"\n")
            self.data = rest[:_LONGEST_LINE]
            self._pass_on(lines)
        return bool(piece)

    def _close(self) -> None:
        if not self._pipe.closed:
            self._loop.remove_reader(self._pipe)
            self._pipe.close()
            self._pass_on([self.data] if self.data else [])

    def _pass_on(self, lines: list[bytearray]) -> None:
        # Each in a callback of its own, so that one which raises loses no other and no exit.
        for line in lines:
            if self._on_line:
                text = redact(line.decode(errors="replace")).rstrip()
                self._loop.call_soon(self._on_line, text)


class Child:
    """A process in a session of its own, so that Ctrl-C is left for us to handle."""

    def __init__(
        self, process: subprocess.Popen[bytes], on_line: Callable[[str], None] | None
    ) -> None:
        self.pid = process.pid
        self._process = process
        self._loop = asyncio.get_running_loop()
        self.exited: asyncio.Future[int] = self._loop.create_future()
        self._stdout = _Capture(process.stdout, on_line) if process.stdout else None
        self._stderr = _Capture(process.stderr, None) if process.stderr else None
        try:
            self._handle = os.pidfd_open(self.pid)
            self._loop.add_reader(self._handle, self._on_exit)
        except (AttributeError, OSError):  # a kernel that cannot tell us
            self._poll(0.002)

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        *,
        stdin: Descriptor = subprocess.DEVNULL,
        stdout: Descriptor = subprocess.PIPE,
        stderr: Descriptor = subprocess.PIPE,
        env: Mapping[str, str] | None = None,
        cwd: Path | str | None = "/",
        on_line: Callable[[str], None] | None = None,
    ) -> Self:
        """`on_line` takes stdout as it comes."""
        started: list[Self] = []

        async def start() -> None:
            streams = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
            with host_errors(f"run {argv[0]}"):
                process = await asyncio.wrap_future(spawn(argv, **streams, env=env, cwd=cwd))
            started.append(cls(process, on_line))

        try:
            await shielded(start())
        except asyncio.CancelledError:
            for child in started:
                await child.end()
            raise
        return started[0]

    def _on_exit(self) -> None:
        self._loop.remove_reader(self._handle)
        os.close(self._handle)
        self._poll(0.002)

    def _poll(self, pause: float) -> None:
        if (code := self._process.poll()) is None:
            self._loop.call_later(pause, self._poll, min(2 * pause, 0.25))
            return
        for capture in filter(None, (self._stdout, self._stderr)):
            capture.finish()
        self.exited.set_result(code)

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    async def exits_within(self, seconds: float | None) -> bool:
        await asyncio.wait([self.exited], timeout=seconds)
        return self.exited.done()

    async def result(self) -> Result:
        await self.exits_within(None)
        stdout, stderr = (
            each.data.decode(errors="replace") if each else ""
            for each in (self._stdout, self._stderr)
        )
        return Result(self.exited.result(), stdout, stderr)

    async def end(self, grace: float = 2.0) -> None:
        """TERM and then KILL, to its whole group. A cancellation does not cut this short."""
        if self.returncode is None:
            await shielded(self._end(grace))

    async def _end(self, grace: float) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, number)
                await self.exits_within(grace)


async def run_process(
    *argv: str,
    label: str | None = None,
    timeout: float | None = 600,
    ends_with_us: bool = False,
    wrapper: Sequence[str] = (),
    on_cancel: Callable[[], Coroutine[Any, Any, None]] | None = None,
    **options: Any,
) -> Result:
    """Run a command to its end, with the options of `Child.start`. A cancellation ends it.

    `label` is its action in Inspect's trace. With `ends_with_us`, the reaper ends it if we die.
    `on_cancel` may end it more gently first. A `wrapper` runs it, and is left out of the trace.
    """
    name = Path(argv[0]).name
    shown = shlex.join([name, *map(redact, argv[1:])])
    with trace(label or name, shown), contextlib.ExitStack() as tickets:
        child = await Child.start([*wrapper, *argv], **options)
        try:
            if ends_with_us:
                tickets.callback(reaper.end_process(child.pid).release)
            if not await child.exits_within(timeout):
                raise EngineError(f"`{shown[:200]}` did not finish in {timeout:g} s.")
            return await child.result()
        except asyncio.CancelledError:
            if on_cancel:
                await shielded(on_cancel())
            raise
        finally:
            await child.end()
