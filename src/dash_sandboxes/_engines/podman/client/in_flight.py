"""Ends podman commands that are still running when their caller has gone.

Killing podman halfway leaves records that no label finds, so commands run in their own session,
out of reach of signals to the run's process group, and short ones get time to finish. They are
found by a variable in their environment, which leaves no moment at which one has started
unrecorded.
"""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ...._errors import EngineError
from ...._runtime import reaper

if TYPE_CHECKING:
    import psutil

# Runs podman with these arguments and gives its stdout. A failure is an `EngineError`.
Run = Callable[[Sequence[str]], Awaitable[str]]

_VARIABLE = "DASH_SANDBOXES_RUN"
# How long a command may take to finish by itself. Those that change no container get no time.
_SHORT_GRACE = 30.0
_BUILD_GRACE = 3.0
_HARMLESS = {"exec", "logs", "pull", "save", "stats", "wait"}


def mark() -> dict[str, str]:
    """Add this to the environment of each podman command."""
    return {_VARIABLE: reaper.run_id()}


class LongCommand:
    """One build or pull. Run it inside this context, with `env`, and a build with `build_flags`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        suffix = os.urandom(6).hex()
        self._mark = f"{reaper.run_id()}/{suffix}"
        # Podman unpacks whole layers here, which is why its own default is not /tmp.
        parent = os.environ.get("TMPDIR") or "/var/tmp"
        self._folder = Path(parent, f"dash-sandboxes-{suffix}").absolute()
        self.env = {_VARIABLE: self._mark, "TMPDIR": str(self._folder)}
        # Working containers take no labels, but record this. Being unused, it spoils no cache.
        self.build_flags = ("--force-rm", f"--build-arg={_VARIABLE}={self._mark}")

    def __enter__(self) -> Self:
        self._ticket = reaper.remove_path(self._folder)
        try:
            self._folder.mkdir(mode=0o700)
        except OSError as error:
            self._ticket.release()
            raise EngineError(
                f"Cannot make {self._folder}: {error.strerror}.",
                remedy="Set TMPDIR to a folder with room for an image's layers.",
            ) from error
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        if not self._folder.exists():
            self._ticket.release()

    async def stop(self) -> None:
        """End it early, and remove what it had made."""
        await settle(self._mark)
        await remove_working_containers(self._run, self._mark)


async def settle(owner: str) -> None:
    """Return once no command of this run, or of this `LongCommand`, can make anything more."""
    import psutil

    started = time.monotonic()
    while commands := await asyncio.to_thread(_commands, owner):
        waited = time.monotonic() - started
        if waited > _SHORT_GRACE + 5:
            return
        for process, argv in commands:
            with contextlib.suppress(psutil.Error):
                _hasten(process, argv, waited)
        await asyncio.sleep(0.1)


def _hasten(process: psutil.Process, argv: list[str], waited: float) -> None:
    import psutil

    words = set(argv[1:4])
    grace = 0.0 if words & _HARMLESS else _SHORT_GRACE
    if "build" in words or argv[0].startswith("buildah-"):
        grace = _BUILD_GRACE
        # A build whose step fails tidies up. One that is sent a signal leaves the step running.
        for step in process.children(recursive=True) if argv[0].startswith("buildah-") else ():
            with contextlib.suppress(psutil.Error):
                if not _is_command(step.cmdline()):
                    step.kill()
    if waited >= grace + 1:
        process.kill()
    elif waited >= grace:
        process.terminate()


def _commands(owner: str) -> list[tuple[psutil.Process, list[str]]]:
    import psutil

    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            argv = process.cmdline()
            if _is_command(argv) and _belongs(process.environ().get(_VARIABLE), owner):
                found.append((process, argv))
    return found


def _is_command(argv: list[str]) -> bool:
    # Podman's helpers inherit the variable and may serve other runs: conmon, the name server, the
    # rootless pause process (no arguments), and `container cleanup` for a container that exits.
    program = Path(argv[0]).name if argv else ""
    if program.startswith("podman"):
        return len(argv) > 1 and "cleanup" not in argv
    return program.startswith("buildah-")


def _belongs(value: str | None, owner: str) -> bool:
    return value is not None and (value == owner or value.startswith(f"{owner}/"))


async def remove_working_containers(run: Run, owner: str) -> None:
    """Remove what a build leaves when it is killed between steps."""
    listing = await run(
        ["ps", "--all", "--external", "--format={{.ID}} {{.Command}}", "--no-trunc"]
    )
    candidates = [line.split()[0] for line in listing.splitlines() if line.endswith(" buildah")]
    if not candidates:
        return
    template = "{{.Store.GraphRoot}}/{{.Store.GraphDriverName}}-containers"
    folder = Path((await run(["info", f"--format={template}"])).strip())
    ours = [name for name in candidates if _belongs(_builder_mark(folder / name), owner)]
    if ours:
        await run(["rm", "--force", "--ignore", *ours])


def _builder_mark(container: Path) -> str | None:
    try:
        record = json.loads((container / "userdata" / "buildah.json").read_bytes())
    except (OSError, ValueError):
        return None
    value: str | None = (record.get("Args") or {}).get(_VARIABLE)
    return value
