"""Ends a sandbox's containers and deletes its folder, as root of Podman's user namespace.

The monitor calls it, and so do `clean` and the reaper, as a program. Tickets on disk name this
module, so it must stay here:

    FOLDER...       these sandboxes
    --run HOME ID   all of that run's that are not kept
"""

import asyncio
import contextlib
import os
import shutil
import signal
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from ..._errors import EngineError, SandboxError
from ..._runtime.paths import read_if_there
from ..._runtime.reaper.owner import started_at
from .children import Children
from .folders import Launch, containers_in, first_pid, is_kept

# After this the runtime sees to it: a container that is frozen ends only when that thaws it.
STOP_SECONDS = 5.0
_ATTEMPTS = 3


def delete_command(folder: Path) -> list[str]:
    """Unlike Python's, it copes with a tree of any depth."""
    return ["rm", "-rf", "--one-file-system", "--", str(folder)]


def may_have_cgroup(container: Path, launch: Launch, pid: int) -> bool:
    """A process that has begun to exit no longer shows its own."""
    listed = read_if_there(f"/proc/{pid}/cgroup")
    is_asked_for = "cgroupsPath" in launch.config["linux"]
    return is_asked_for or container.name in listed or started_at(pid) is None


async def forget(children: Children, container: Path, launch: Launch, has_cgroup: bool) -> None:
    """Remove what the runtime keeps of it. With no cgroup, that is only a folder."""
    state = Path(launch.runtime_root, container.name)
    if has_cgroup and state.exists():
        said = await children.attempt(launch.command("delete", "--force", container.name))
        if said and state.exists():
            raise EngineError(f"The runtime could not remove {container}: {said}")
    shutil.rmtree(state, ignore_errors=True)


async def remove(
    children: Children,
    sandbox: Path,
    launches: Mapping[Path, Launch],
    without_cgroup: Collection[Path] = (),
) -> None:
    """Its first processes have been killed."""
    for container, launch in launches.items():
        await forget(children, container, launch, container not in without_cgroup)
    for _ in range(_ATTEMPTS):  # another remover may be at work too
        if not (said := await children.attempt(delete_command(sandbox))):
            return
    raise EngineError(f"Cannot delete {sandbox}: {said}")


async def remove_by_its_files(children: Children, sandbox: Path) -> None:
    launches = {}
    for container in containers_in(sandbox):
        with contextlib.suppress(EngineError):  # it is being removed, or was never started
            launches[container] = Launch.read(container)
    pids = list(filter(None, map(first_pid, containers_in(sandbox))))
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    deadline = asyncio.get_running_loop().time() + STOP_SECONDS
    while any(map(started_at, pids)) and asyncio.get_running_loop().time() < deadline:
        await asyncio.sleep(0.01)
    await remove(children, sandbox, launches)


async def _main(arguments: list[str]) -> str | None:
    sandboxes, children, problems = list(map(Path, arguments)), Children(), []
    if arguments[0] == "--run":
        sandboxes = [each for each in sandboxes[1].glob(f"*@{arguments[2]}") if not is_kept(each)]
    slots = asyncio.Semaphore(8)

    async def one(sandbox: Path) -> None:
        try:
            async with slots:
                await remove_by_its_files(children, sandbox)
        except (SandboxError, OSError) as error:
            problems.append(str(error))

    await asyncio.gather(*map(one, sandboxes))
    return "\n".join(problems) or None


if __name__ == "__main__":
    sys.exit(asyncio.run(_main(sys.argv[1:])))
