"""Running the cluster engines' programs from the private loop.

asyncio's own subprocesses will not do: each holds a thread on Python 3.11, and is killed with its
transport, while a kept sandbox's processes must outlive ours.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .._errors import EngineError
from . import reaper
from .loop import uninterrupted
from .trace import trace

_TAIL_BYTES = 4096

Descriptor = int | IO[bytes]


@contextlib.contextmanager
def host_errors(aim: str, remedy: str | None = None) -> Iterator[None]:
    """Inspect would show a bare `OSError` to the model, as if its command had caused it."""
    try:
        yield
    except OSError as error:
        raise EngineError(f"Cannot {aim}: {error}.", remedy=remedy) from error


def find_program(name: str, remedy: str) -> str:
    if not (path := shutil.which(name)):
        raise EngineError(f"`{name}` is not installed, or not on PATH.", remedy=remedy)
    return str(Path(path).absolute())


def last_lines(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode(errors="replace").strip()
    except OSError:
        return ""


class Child:
    """A process in a session of its own, so that Ctrl-C is left for us to handle."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        stdin: Descriptor = subprocess.DEVNULL,
        stdout: Descriptor = subprocess.DEVNULL,
        stderr: Descriptor = subprocess.DEVNULL,
        env: Mapping[str, str] | None = None,
        cwd: Path | str = "/",
    ) -> None:
        with host_errors(f"run {argv[0]}"):
            self._process = subprocess.Popen(
                argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env=env,
                cwd=cwd,
                start_new_session=True,
            )
        self.pid = self._process.pid

    @property
    def returncode(self) -> int | None:
        return self._process.poll()

    async def wait(self) -> int:
        pause = 0.002
        while (code := self.returncode) is None:
            await _until_exit(self.pid, pause)
            pause = min(2 * pause, 0.25)
        return code

    async def exits_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.wait(), seconds)
        return self.returncode is not None

    async def end(self, grace: float = 2.0) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.pid, number)
                await self.exits_within(grace)


async def _until_exit(pid: int, pause: float) -> None:
    """Wait for the process to exit or, on a kernel that cannot tell us, for `pause` seconds."""
    try:
        handle = os.pidfd_open(pid)
    except (AttributeError, OSError):
        return await asyncio.sleep(pause)
    loop, exited = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(handle, exited.set)
    try:
        await exited.wait()
    finally:
        loop.remove_reader(handle)
        os.close(handle)


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    @property
    def complaint(self) -> str:
        return self.stderr.strip()[-_TAIL_BYTES:] or f"exit code {self.returncode}"


async def run_process(
    *argv: str,
    env: Mapping[str, str] | None = None,
    cwd: Path | str = "/",
    timeout: float | None = 600,
) -> Result:
    """Run a command to its end. Cancellation, or our own death, ends it too."""
    name = Path(argv[0]).name
    with (
        trace(name, shlex.join(argv)),
        host_errors(f"keep the output of {name}", "Set TMPDIR to a folder with free space."),
        # Files, because a daemon that the command leaves behind would hold a pipe open.
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
        contextlib.ExitStack() as tickets,
    ):
        child = Child(argv, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
        try:
            tickets.callback(reaper.end_process(child.pid).release)
            code = await asyncio.wait_for(child.wait(), timeout)
        except TimeoutError:
            raise EngineError(f"`{shlex.join(argv)}` did not finish in {timeout:g} s.") from None
        finally:
            await uninterrupted(child.end())
        return Result(code, _text_of(stdout), _text_of(stderr))


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace")
