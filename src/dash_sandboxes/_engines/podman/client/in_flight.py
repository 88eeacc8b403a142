"""Ends podman commands that are still running when their caller has gone.

Killing podman halfway leaves records that no label finds, so commands run in their own session,
out of reach of signals to the run's process group, and short ones get time to finish. They are
found by a variable in their environment, which leaves no moment at which one has started
unrecorded.
"""

import asyncio
import contextlib
import json
import time
from pathlib import Path

import psutil

MARK = "DASH_SANDBOXES_RUN"
# How long a command may take to finish by itself. Those that change no container get no time.
_SHORT_GRACE = 30.0
_BUILD_GRACE = 3.0
_HARMLESS = {"exec", "logs", "pull", "save", "stats", "wait"}


async def settle(owner: str) -> None:
    """Return once no command of this run, or of this one build or pull, can make anything."""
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
    found = []
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            argv = process.cmdline()
            if _is_command(argv) and _belongs(process.environ().get(MARK), owner):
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


def is_builder_of(owner: str, container: Path) -> bool:
    """Whether the working container in this folder of the store has the mark."""
    try:
        record = json.loads((container / "userdata" / "buildah.json").read_bytes())
    except (OSError, ValueError):
        return False
    return _belongs((record.get("Args") or {}).get(MARK), owner)
