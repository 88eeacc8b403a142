"""Stops an instance and deletes its folder: for its owner, for the reaper and for `cleanup`.

A link in the user's state folder leads to each sample's folder, because another process may have
another TMPDIR. The reaper runs this module with the link, or with a folder that has none.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import sys
from pathlib import Path

import psutil

from ..._errors import EngineError
from ..._runtime import reaper
from ..._runtime.paths import state_dir
from ..._runtime.processes import host_errors, run_process
from .subordinate_ids import as_namespace_root

_STOP_WAIT = 30.0


def links() -> Path:
    """One folder a machine, since a cluster's nodes share their homes."""
    return state_dir(f"apptainer-{os.uname().nodename}")


def register(path: Path) -> reaper.Ticket:
    return reaper.run_command([sys.executable, "-P", "-m", __name__, str(path)])


def is_running(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _find_monitors(name: str) -> list[psutil.Process]:
    """By title, since an instance that is still starting has written no record yet."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.uids().real == os.getuid():
                title = " ".join(process.cmdline()).strip()
                if title.startswith("Apptainer instance: ") and title.endswith(f" [{name}]"):
                    found.append(process)
    return found


async def stop(name: str, init: psutil.Process | None) -> None:
    """Kill the first process of the instance's pid namespace, which takes all others with it."""
    monitors = [] if init else await asyncio.to_thread(_find_monitors, name)
    doomed = [init] if init else list(monitors)
    for monitor in monitors:
        with contextlib.suppress(psutil.Error):
            doomed += monitor.children()
    if init:
        with contextlib.suppress(psutil.Error):
            # Its monitor tidies up in the folder that we are about to delete.
            if (monitor_of_init := init.parent()) and name in " ".join(monitor_of_init.cmdline()):
                doomed.append(monitor_of_init)
    for process in doomed:
        with contextlib.suppress(psutil.Error):
            process.kill()
    deadline = asyncio.get_running_loop().time() + _STOP_WAIT
    while any(map(is_running, doomed)):
        if asyncio.get_running_loop().time() > deadline:
            raise EngineError(f"The Apptainer instance {name} did not stop when it was killed.")
        await asyncio.sleep(0.01)


async def delete(folder: Path) -> None:
    if os.path.lexists(folder) and not (await run_process("rm", "-rf", "--", str(folder))).ok:
        # It holds closed folders, or files of the sandbox's other users.
        result = await run_process(*as_namespace_root("delete", folder))
        if not result.ok:
            raise EngineError(f"Cannot delete {folder}: {result.complaint}")


async def remove(link: Path, init: psutil.Process | None = None) -> None:
    with host_errors(f"remove the sandbox {link.name}"):
        with contextlib.suppress(FileNotFoundError):
            # First, so that a run which is using it sees that its commands did not do this.
            (link.readlink() / "pid").unlink()
        await stop(link.name, init)
        with contextlib.suppress(FileNotFoundError):
            await delete(link.readlink())
            link.unlink()


if __name__ == "__main__":
    leftover = Path(sys.argv[1])
    asyncio.run(remove(leftover) if leftover.is_symlink() else delete(leftover))
