"""The one way to run podman: traced, bounded, in a private folder, and known to the reaper."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import functools
import json
import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from ...._errors import EngineError
from ...._runtime import reaper
from ...._runtime.loop import background, mark_seen, uninterrupted
from ...._runtime.trace import trace
from .. import resources
from . import in_flight

DEFAULT_TIMEOUT = 600.0
_CANCELLED_GRACE = 30.0
_LOG_LINES = 30
# Podman says this of the argument that marks a build as ours.
_UNUSED_ARGUMENTS = "build args were not consumed"
_QUIET = {"PODMAN_IGNORE_CGROUPSV1_WARNING": "1"}
DOCTOR = "Run `dash-sandboxes doctor` to check this host."


@dataclass(frozen=True)
class Result:
    returncode: int
    stdout: str
    stderr: str = field(repr=False)
    hide: Callable[[str], str] = str

    @property
    def ok(self) -> bool:
        return self.returncode == 0

    @property
    def complaint(self) -> str:
        """What podman said was wrong, without secrets or the warnings before it."""
        text = self.stderr.strip()
        _, marker, error = ("\n" + text).partition("\nError: ")
        return self.hide(error if marker else text) or f"exit code {self.returncode}"


def base_argv() -> list[str]:
    program = shutil.which("podman")
    if program is None:
        raise EngineError(
            "Podman is not installed, or not on PATH.",
            remedy="Install Podman 4.3 or later: `apt install podman`, `dnf install podman` "
            "or `brew install podman`.",
        )
    return [str(Path(program).absolute())]


def store() -> resources.Store:
    """What another process needs to reach the same store."""
    return resources.Store(argv=tuple(base_argv()), env=resources.store_variables())


async def run(
    *args: str,
    check: bool = True,
    input: bytes | None = None,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    repeatable: bool = False,
    hide: Callable[[str], str] = str,
) -> Result:
    """Run a short command, a few at a time. With `check`, a failure is an `EngineError`.

    A cancellation gives it time to finish, since a podman that is killed leaves half-made things.
    A `repeatable` one is tried again while the database is locked. `env` adds to ours, and `hide`
    takes secrets out of the trace and of the complaint.
    """

    async def attempt() -> Result:
        with _as_file(input) as stdin, _own_tmpdir("-" in args) as tmpdir:
            variables = {**(env or {}), **tmpdir}
            async with running(args, stdin=stdin, env=variables, cwd=cwd, hide=hide) as process:
                async with asyncio.timeout(timeout):
                    return await result_of(process, hide)

    for pause in (0.1, 0.5, 2.0, None):
        async with _slots(asyncio.get_running_loop()):
            try:
                result = await _patiently(attempt())
            except TimeoutError:
                raise EngineError(
                    f"`{_summary(args)}` did not finish in {timeout:g} s.", remedy=DOCTOR
                ) from None
        if result.ok or not (repeatable and pause and "database is locked" in result.stderr):
            break
        await asyncio.sleep(pause)
    if check and not result.ok:
        raise failure(args, result)
    return result


async def _patiently(work: Coroutine[Any, Any, Result]) -> Result:
    task = background(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        asyncio.get_running_loop().call_later(_CANCELLED_GRACE, task.cancel)
        await uninterrupted(asyncio.wait([task]))
        mark_seen(task)
        raise


async def output(args: Sequence[str]) -> str:
    """`run` in the shape that `resources` takes. It needs no probe of the host."""
    return (await run(*args, repeatable=True)).stdout


async def query(*args: str) -> Any:
    """Run a command that changes nothing and prints JSON."""
    return parse(await run(*args, repeatable=True))


def parse(result: Result) -> Any:
    try:
        return json.loads(result.stdout)
    except ValueError:
        raise EngineError(
            f"Podman printed something other than JSON: {result.stdout[:200]!r}", remedy=DOCTOR
        ) from None


def csv_field(text: str) -> str:
    """For the flags that podman reads as a line of CSV."""
    return '"' + text.replace('"', '""') + '"' if set(text) & set(',"\n') else text


def failure(args: Sequence[str], result: Result) -> EngineError:
    return EngineError(f"`{_summary(args)}` failed: {result.complaint}", remedy=DOCTOR)


async def follow(
    job: in_flight.LongCommand,
    *args: str,
    on_line: Callable[[str], None],
    env: Mapping[str, str] | None = None,
    hide: Callable[[str], str] = str,
) -> Result:
    """Run a build or a pull, which cancellation ends. `stderr` holds the end of its log."""
    tail: collections.deque[str] = collections.deque(maxlen=_LOG_LINES)
    env = {**(env or {}), **job.env}
    ticket = resources.watch(store())
    try:
        with job:
            async with running(args, stderr=subprocess.STDOUT, env=env, hide=hide) as process:
                try:
                    async for line in _lines(process):
                        if _UNUSED_ARGUMENTS not in line:
                            tail.append(hide(line))
                            on_line(tail[-1])
                    return Result(await process.wait(), "", "\n".join(tail))
                except BaseException:
                    with contextlib.suppress(EngineError):
                        await uninterrupted(job.stop())
                    raise
    finally:
        ticket.release()


async def _lines(process: asyncio.subprocess.Process) -> AsyncIterator[str]:
    assert process.stdout
    while not process.stdout.at_eof():
        with contextlib.suppress(ValueError):  # a line too long for the buffer, which drops it
            if line := await process.stdout.readline():
                yield line.decode(errors="replace").rstrip()


@contextlib.asynccontextmanager
async def running(
    args: Sequence[str],
    *,
    stdin: int | IO[bytes] = subprocess.DEVNULL,
    stdout: int = subprocess.PIPE,
    stderr: int = subprocess.PIPE,
    stdin_as_fd3: bool = False,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    hide: Callable[[str], str] = str,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """A podman process, which is ended and reaped on the way out."""
    argv = [*base_argv(), *args]
    if stdin_as_fd3:
        # Python can choose a child's descriptor numbers only in a hook that is unsafe with threads.
        argv = ["/bin/sh", "-c", 'exec "$@" 3<&0 </dev/null', "sh", *argv]
    with trace("Podman", shlex.join(["podman", *map(hide, args)])):
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **_QUIET, **in_flight.mark(), **(env or {})},
                # After an out-of-memory kill, podman's monitor drops a file named `oom` here.
                cwd=cwd or reaper.temp_dir(),
                # Ctrl-C is for us to handle: it would stop podman half way.
                start_new_session=True,
            )
        except OSError as error:
            raise EngineError(f"Cannot run podman: {error.strerror}.", remedy=DOCTOR) from error
        try:
            yield process
        finally:
            if process.returncode is None:
                await uninterrupted(_end(process))


async def result_of(
    process: asyncio.subprocess.Process, hide: Callable[[str], str] = str
) -> Result:
    stdout, stderr = await process.communicate()
    return Result(
        await process.wait(),
        (stdout or b"").decode(errors="replace"),
        (stderr or b"").decode(errors="replace"),
        hide,
    )


async def _end(process: asyncio.subprocess.Process) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 3)
            return


@contextlib.contextmanager
def _as_file(data: bytes | None) -> Iterator[int | IO[bytes]]:
    """A file with no name, which podman can open again as /dev/stdin."""
    if data is None:
        yield subprocess.DEVNULL
        return
    with contextlib.ExitStack() as stack:
        with _temporary_space():
            file = stack.enter_context(tempfile.TemporaryFile(dir=reaper.temp_dir()))
            file.write(data)
            file.seek(0)
        yield file


@contextlib.contextmanager
def _own_tmpdir(needed: bool) -> Iterator[dict[str, str]]:
    """Podman copies an archive that it reads from "-" into TMPDIR, and leaves it there."""
    if not needed:
        yield {}
        return
    with _temporary_space():
        folder = tempfile.TemporaryDirectory(dir=reaper.temp_dir(), ignore_cleanup_errors=True)
    with folder:
        yield {"TMPDIR": folder.name}


@contextlib.contextmanager
def _temporary_space() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EngineError(
            f"Cannot write a temporary file: {error.strerror}.",
            remedy="Set TMPDIR to a folder with free space.",
        ) from error


@functools.cache
def _slots(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Podman's processes share locks, so more at once only starve each other."""
    return asyncio.Semaphore(min(max(4 * (os.cpu_count() or 1), 8), 32))


def _summary(args: Sequence[str]) -> str:
    words = [word for word in args if not word.startswith("-")]
    nouns = ("container", "image", "network", "volume")
    return " ".join(["podman", *words[: 2 if words and words[0] in nouns else 1]])
