"""The ways to run podman: traced, marked as this run's, and a few at a time."""

import asyncio
import contextlib
import functools
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...._errors import EngineError, host_errors
from ...._runtime import reaper
from ...._runtime.processes import Child, Result, run_process
from ...._runtime.tasks import shielded
from ...._runtime.trace import trace
from .address import QUIET, StoreAddress
from .failures import DOCTOR, Cause, Failure, command_error
from .in_flight import MARK

_CANCELLED_GRACE = 30.0
# The second is mended for the next command, once Podman has chosen its runtime folder.
_PASSING = {Cause.DATABASE_LOCKED, Cause.NO_PAUSE_FOLDER}
# After an out-of-memory kill, the monitor that these start drops a file named `oom` where it runs.
_START_A_MONITOR = ("run", "start", "exec", "build")


@dataclass(frozen=True)
class Runner:
    """`flags` go before the subcommand, and `env` adds to ours."""

    address: StoreAddress | None = None  # None is whichever this process would reach now
    flags: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    cwd: Path | None = None

    async def _run(
        self,
        *args: str,
        check: bool = True,
        input: bytes | None = None,
        timeout: float | None = 600,
        repeatable: bool = False,
        fd3: int | None = None,
    ) -> Result:
        """Run a short command. With `check`, a failure is an `EngineError`.

        A cancellation gives it time to finish, since a podman that is killed leaves half-made
        things. A `repeatable` one is tried again after a fault that passes. With `fd3`, all that it
        prints is in `stderr`.
        """
        for pause in (0.1, 0.5, 2.0, None):
            async with _slots(asyncio.get_running_loop()):
                with _as_stdin(input, is_archive="-" in args) as options:
                    attempt = self._run_at_once(*args, timeout=timeout, fd3=fd3, **options)
                    result = await shielded(attempt, grace=_CANCELLED_GRACE)
            if result.ok:
                return result
            if not (repeatable and pause and _PASSING & Failure.of(result).causes):
                break
            await asyncio.sleep(pause)
        if check:
            raise command_error(args, result)
        return result

    async def _run_at_once(
        self,
        *args: str,
        env: Mapping[str, str] | None = None,
        fd3: int | None = None,
        **options: Any,
    ) -> Result:
        """For a command that may be long, and that a cancellation may end."""
        argv, place = self._invocation(args, env)
        if fd3 is not None:
            options |= {"stdout": fd3, "wrapper": _with_redirections("3>&1 1>&2")}
        try:
            return await run_process(*argv, label="Podman", **place, **options)
        except EngineError as error:
            raise EngineError(error.problem, remedy=error.remedy or DOCTOR) from error

    async def _start(self, *args: str, stdin_as_fd3: bool, **streams: Any) -> Child:
        """For a command that outlasts the call. The caller ends it."""
        argv, place = self._invocation(args, None)
        if stdin_as_fd3:
            argv = [*_with_redirections("3<&0 </dev/null"), *argv]
        with contextlib.ExitStack() as stack:
            stack.enter_context(trace("Podman", shlex.join(["podman", *args])))
            child = await Child.start(argv, **place, **streams)
            tracing = stack.pop_all()
        child.exited.add_done_callback(lambda _: tracing.close())
        return child

    def _invocation(
        self, args: Sequence[str], env: Mapping[str, str] | None
    ) -> tuple[list[str], dict[str, Any]]:
        address = self.address or StoreAddress.current()
        ours = {**QUIET, MARK: reaper.run_id()}
        return [*address.argv, *self.flags, *args], {
            "env": {**address.whole_environment(), **ours, **self.env, **(env or {})},
            # That folder needs a reaper, which someone who only looks should not start.
            "cwd": (self.cwd or reaper.temp_dir()) if args[0] in _START_A_MONITOR else "/",
        }


def _with_redirections(redirections: str) -> list[str]:
    """Python can choose a child's descriptors only in a hook that is unsafe with threads."""
    return ["/bin/sh", "-c", f'exec "$@" {redirections}', "sh"]


@contextlib.contextmanager
def _as_stdin(data: bytes | None, *, is_archive: bool) -> Iterator[dict[str, Any]]:
    """A file with no name, which podman can open again as /dev/stdin."""
    options: dict[str, Any] = {}
    with contextlib.ExitStack() as stack:
        with host_errors("write a temporary file", "Set TMPDIR to a folder with free space."):
            if data is not None:
                file = stack.enter_context(tempfile.TemporaryFile(dir=reaper.temp_dir()))
                file.write(data)
                file.seek(0)
                options["stdin"] = file
            if is_archive:  # podman copies it into TMPDIR, and leaves it there
                own = tempfile.TemporaryDirectory(dir=reaper.temp_dir(), ignore_cleanup_errors=True)
                options["env"] = {"TMPDIR": stack.enter_context(own)}
        yield options


@functools.cache
def _slots(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    """Podman's processes share locks, so more at once only starve each other."""
    return asyncio.Semaphore(min(max(4 * (os.cpu_count() or 1), 8), 32))
