"""Stops a sandbox's instances and deletes its folder: for its owner, the reaper and `cleanup`.

A link in the user's state folder leads to each sample's folder, because another process may have
another TMPDIR. Tickets on disk run this module by its name, so it must stay here:

    LINK FOLDER   a sandbox, even if someone has deleted the link
    LINK          a sandbox, in tickets of the first release
    FOLDER        an unfinished conversion
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Mapping
from pathlib import Path

import psutil

from ..._errors import EngineError, SandboxError, host_errors
from ..._runtime import reaper
from ..._runtime.paths import state_dir
from ..._runtime.processes import run_process
from ..._runtime.tasks import finish_all
from ..host_processes import find_processes, is_running
from . import as_root

_STOP_WAIT = 30.0


def scratch_root() -> Path:
    """Where new samples' folders go. Not /tmp by default, which is often in memory."""
    named = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("TMPDIR")
    return Path(named or "/var/tmp").absolute()


def links() -> Path:
    """One folder a machine, since a cluster's nodes share their homes."""
    return state_dir(f"apptainer-{os.uname().nodename}")


def register(*paths: Path) -> reaper.Ticket:
    return reaper.run_command([sys.executable, "-P", "-m", __name__, *map(str, paths)])


def find_monitors() -> list[tuple[str, psutil.Process]]:
    """Each instance's name and monitor. By title, since one that is starting has no record yet."""
    monitors = find_processes(r"Apptainer instance: .* \[(.+)\]")
    return [(title[1], monitor) for title, monitor in monitors]


async def stop(name: str, init: psutil.Process | None) -> None:
    """Kill the first process of the instance's pid namespace, which takes all others with it."""
    doomed = [init] if init else []
    if init:
        with contextlib.suppress(psutil.Error):
            # Its monitor tidies up in the folder that we are about to delete. With that killed,
            # nothing would stop its other child, fuse-overlayfs.
            if (monitor := init.parent()) and name in " ".join(monitor.cmdline()):
                doomed += [monitor, *monitor.children()]
    else:
        for instance, monitor in await asyncio.to_thread(find_monitors):
            if instance == name:
                with contextlib.suppress(psutil.Error):
                    doomed += [monitor, *monitor.children()]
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
        result = await as_root.run_job("delete", folder)
        if not result.ok:
            raise EngineError(f"Cannot delete {folder}: {result.error_text}")


def folder_of(instance: str, sandbox: str, folder: Path) -> Path:
    """The default service's instance has the sandbox's name, and its folder."""
    return folder if instance == sandbox else folder / "services" / instance


async def remove(
    link: Path, folder: Path, inits: Mapping[str, psutil.Process | None] | None = None
) -> None:
    """`inits` has the first process of each instance, where the caller knows them."""
    with host_errors(f"remove the sandbox {link.name}"):
        # First, so that a run which is using it sees that its commands did not do this.
        for each in (folder, *folder.glob("services/*")):
            (each / "pid").unlink(missing_ok=True)
        if inits is None:
            running = [name for name, _ in await asyncio.to_thread(find_monitors)]
            inits = {name: None for name in running if f"{name}-".startswith(f"{link.name}-")}
        await finish_all(*(stop(name, init) for name, init in inits.items()))
        await delete(folder)
        link.unlink(missing_ok=True)


if __name__ == "__main__":
    path, *folders = map(Path, sys.argv[1:])
    try:
        if folders or path.is_symlink():
            asyncio.run(remove(path, folders[0] if folders else path.resolve()))
        else:
            asyncio.run(delete(path))
    except SandboxError as error:
        sys.exit(error.problem)
