"""Carries out the tickets of runs that have ended.

As a program it is the reaper: `python -m dash_sandboxes._core.reaping [FOLDER]`.
"""

import asyncio
import contextlib
import itertools
import json
import os
import shutil
import signal
import stat
import sys
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from .._engines import engine_module
from .._errors import EngineError
from .._runtime.paths import read_if_there
from .._runtime.processes import run_process
from .._runtime.reaper import tickets
from .._runtime.reaper.owner import shares_our_pids, started_at
from .._runtime.reaper.tickets import Entry

_DEADLINE = 300.0
# A ticket that still fails after this long is for an engine or a disk that no longer exists.
_GIVE_UP_AFTER = 30 * 24 * 3600


async def _end_process(entry: Entry, run_id: str) -> None:
    pid = entry["pid"]

    def is_running() -> bool:
        return entry["started"] is not None and started_at(pid) == entry["started"]

    if not shares_our_pids(run_id) or not is_running():
        return
    with contextlib.suppress(ProcessLookupError):
        send = os.killpg if os.getpgid(pid) == pid else os.kill
        send(pid, signal.SIGTERM)
        send(pid, signal.SIGCONT)
        deadline = time.monotonic() + entry["grace"]
        while is_running() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        # A group's number is not reused while it has members.
        if is_running() or (send is os.killpg and started_at(pid) is None):
            send(pid, signal.SIGKILL)


async def _reap_podman(entry: Entry, run_id: str) -> None:
    await engine_module("podman", "inventory").reap(entry, run_id)


async def _run_command(entry: Entry, run_id: str) -> None:
    argv = entry["argv"]
    if argv[-2:-1] == ["rmi"]:  # an image that was never made is no failure
        argv.insert(-1, "--ignore")
    result = await run_process(*argv, env=os.environ | entry["env"], cwd=None)
    if not result.ok:
        raise EngineError(result.error_text.splitlines()[-1])


async def _remove_path(entry: Entry, run_id: str) -> None:
    delete(Path(entry["path"]))


def delete(path: Path) -> None:
    """Delete a file or a tree, if it is there, even one with closed or read-only folders."""
    with contextlib.suppress(FileNotFoundError):
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
            return
        shutil.rmtree(path, ignore_errors=True)
        path.chmod(0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(path)


# In the order in which they run: a process may still be making what the later ones remove.
ACTIONS: dict[str, Callable[[Entry, str], Awaitable[None]]] = {
    "process": _end_process,
    "podman": _reap_podman,
    "command": _run_command,
    "path": _remove_path,
}


async def reap(folder: Path) -> list[str]:
    """Carry out a run's tickets, and give what went wrong. One that failed stays for next time."""
    stages: dict[str, dict[str, list[Path]]] = {kind: {} for kind in ACTIONS}
    for path, entry in tickets.read(folder).items():
        if entry is None:
            path.unlink(missing_ok=True)
        elif entry.get("format") == tickets.FORMAT and entry.get("kind") in stages:
            stages[entry["kind"]].setdefault(json.dumps(entry), []).append(path)
    failures: list[str | None] = []
    for stage in stages.values():
        failures += await asyncio.gather(
            *(_carry_out(json.loads(text), paths, folder.name) for text, paths in stage.items())
        )
    with contextlib.suppress(OSError):
        folder.rmdir()
    return [failure for failure in failures if failure]


async def _carry_out(entry: Entry, files: list[Path], run_id: str) -> str | None:
    failure = None
    try:
        async with asyncio.timeout(_DEADLINE):
            await ACTIONS[entry["kind"]](entry, run_id)
    except Exception as error:  # a damaged ticket must not stop the others
        failure = f"{files[0]}: {str(error) or 'timed out'}"
    for ticket in files:
        with contextlib.suppress(FileNotFoundError):
            if failure is None or time.time() - ticket.stat().st_mtime > _GIVE_UP_AFTER:
                ticket.unlink()
    return failure


async def sweep() -> list[str]:
    """Reap every run that ended and left tickets."""
    return [failure for folder in tickets.abandoned() for failure in await reap(folder)]


def _restore(folder: Path) -> None:
    """Put back the tickets that someone deleted, from the run's copy of them on our stdin."""
    present = set(map(read_if_there, folder.glob("*.json")))
    with contextlib.suppress(OSError):
        for number, text in enumerate(itertools.takewhile(bool, map(str.strip, sys.stdin))):
            if text not in present:
                tickets.write(folder / f"restored-{number:09}.json", text)


if __name__ == "__main__":
    # The shell ignored these. A handler does as well, and is not passed on to what we run.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    if sys.argv[1:]:
        _restore(Path(sys.argv[1]))
    problems = asyncio.run(reap(Path(sys.argv[1])) if sys.argv[1:] else sweep())
    sys.exit("\n".join(problems) or None)
