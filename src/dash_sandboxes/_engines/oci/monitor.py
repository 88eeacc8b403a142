"""The process that starts, watches, copies and removes all the containers of one run.

When its link ends it removes those that are not kept, and it lasts as long as any that is.
"""

import asyncio
import collections
import contextlib
import json
import os
import signal
import socket as sockets
from collections.abc import Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ..._errors import EngineError, StartupError, host_errors
from ..._guest import GUEST_PATH
from ..._runtime.tasks import Tasks, finish_all, shielded
from .. import copying
from ..inside import resolved
from ..worker.calls import Answerer, outcome_of
from ..worker.libc import nameless_file
from ..worker.link import Message
from ..worker.packets import Packets
from . import accounts, overlay, removal
from .children import Children, plain_words
from .console import Console
from .filters import CompiledFilters
from .folders import Launch, is_kept, is_running, upper_in
from .views import View

T = TypeVar("T")

# A runtime that is killed as it starts a container may leave a part of it.
_CANCELLED_GRACE = 30.0
_AT_ONCE = 4 * (os.cpu_count() or 1)


@dataclass
class _Container:
    launch: Launch
    console: Console = field(default_factory=Console)
    pid: int = 0
    ending: asyncio.Future[int | None] | None = None
    # Then only the runtime can remove it. Until it has started, it may have.
    has_cgroup: bool = True


@dataclass
class _Sandbox:
    containers: dict[Path, _Container] = field(default_factory=dict)
    # All that may still write to its folder.
    work: Tasks = field(default_factory=Tasks)
    filling: asyncio.Lock = field(default_factory=asyncio.Lock)


class Monitor:
    def __init__(self, stream: sockets.socket) -> None:
        self._children = Children()
        self._link = Packets(stream)
        self._calls = Answerer(self._link, Tasks(), self._answer)
        self._sandboxes = collections.defaultdict[Path, _Sandbox](_Sandbox)
        self._filters = CompiledFilters()
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def run(self) -> None:
        # A job's end signals every process, and our run may yet need us to tidy up.
        for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "XCPU"):
            signal.signal(signal.Signals[f"SIG{name}"], lambda *_: None)
        self._link.send(pid=os.getpid())
        await self._link.receive(self._calls.take)
        await self._calls.cancel_all()
        unkept = [folder for folder in self._sandboxes if not is_kept(folder)]
        await asyncio.gather(*map(self._do_remove, unkept), return_exceptions=True)
        kept = [each for box in self._sandboxes.values() for each in box.containers.values()]
        await finish_all(*(each.ending for each in kept if each.ending))

    async def _answer(self, method: str, arguments: Message) -> Message:
        async def work() -> object:
            with host_errors(f"{method} a container"):
                return await getattr(self, f"_do_{method}")(
                    Path(arguments.pop("folder")), **arguments
                )

        try:
            return await outcome_of(work)
        finally:
            if arguments.get("socket"):
                os.close(arguments["socket"])

    async def _within(self, sandbox: Path, work: Coroutine[Any, Any, T]) -> T:
        """So that a removal can wait for it."""
        return await self._sandboxes[sandbox].work.start(work)

    def _container(self, folder: Path) -> _Container:
        box = self._sandboxes.get(folder.parent)
        if not box or folder not in box.containers:
            raise EngineError("The sandbox has been removed.")
        return box.containers[folder]

    async def _do_start(self, folder: Path, socket: int | None = None) -> int:
        """Or start it again. Gives its pid."""
        async with self._slots:
            starting = shielded(self._start(folder, socket), grace=_CANCELLED_GRACE)
            return await self._within(folder.parent, starting)

    async def _start(self, folder: Path, carrier: int | None) -> int:
        box, launch = self._sandboxes[folder.parent], Launch.read(folder)
        if folder in box.containers:
            await removal.forget(self._children, folder, launch, box.containers[folder].has_cgroup)
        container = box.containers.setdefault(folder, _Container(launch))
        console, container.has_cgroup = container.console, True
        with contextlib.closing(View()) as view, contextlib.ExitStack() as starting:
            with view.entered():
                root = overlay.mount(folder, launch)
                process = accounts.process_as(launch.user, launch, root)
                _furnish(folder, root, launch, process)
            if launch.shm_from:
                view.borrow(launch.shm_from, "/dev/shm", folder / "shm")
            async with box.filling:
                await self._fill_volumes(view, root, launch)
            annotations = self._filters.annotations_for(launch)
            config = {**launch.config, "process": process, "annotations": annotations}
            (folder / "config.json").write_text(json.dumps(config))
            flags = [*launch.run_flags, f"--bundle={folder}", f"--pid-file={folder / 'pid'}"]
            if process["terminal"]:
                flags.append(f"--console-socket={console.terminal(folder, starting)}")
            stdin = console.endless_input() if launch.keeps_stdin_open else self._children.null
            streams = [stdin, console.output(starting), console.output(starting)]
            if carrier:
                flags, streams = [*flags, "--preserve-fds=1"], [*streams, carrier]
            command = launch.command("run", "--detach", *flags, folder.name)
            code = await self._children.run(command, streams, view)
        if code:
            raise StartupError(plain_words(console.text()) or f"the runtime ended with code {code}")
        self._filters.learn_from(folder, launch)
        container.pid = int((folder / "pid").read_text())
        container.ending = self._children.adopt(container.pid)
        container.has_cgroup = removal.may_have_cgroup(folder, launch, container.pid)
        return container.pid

    async def _fill_volumes(self, view: View, root: Path, launch: Launch) -> None:
        """As under Docker, one that is empty gets what the image has there, and its owner."""
        for target, volume in launch.to_fill.items():
            with view.entered():
                has_files = (source := resolved(root, target)).is_dir()
            if has_files and not any(Path(volume).iterdir()):
                command = copying.copy_command(source, volume)
                await self._children.require(f"fill the volume at {target}", command, view=view)

    async def _do_wait(self, folder: Path) -> int | None:
        ending = self._container(folder).ending
        assert ending
        await asyncio.wait([ending])
        return ending.result()

    async def _do_logs(self, folder: Path) -> str:
        return self._container(folder).console.text()

    async def _do_enter(self, folder: Path, user: str | None, socket: int) -> str:
        """Start a guest. Gives what the runtime said was wrong, or ""."""
        container = self._container(folder)
        launch, root = container.launch, Path(f"/proc/{container.pid}/root")
        if not container.ending or container.ending.done() or not is_running(container.pid):
            return "the container is not running"
        process = accounts.process_as(user or launch.user, launch, root)
        process |= {"args": [GUEST_PATH, "serve", "3"], "cwd": "/", "terminal": False}
        with open(nameless_file(), "w") as described:  # noqa: PTH123 - it has no path
            json.dump(process, described)
            described.flush()
            flags = ("--detach", "--preserve-fds=1", "--process=/proc/self/fd/4")
            command = launch.command("exec", *flags, folder.name)
            return await self._children.attempt(command, socket, described.fileno())

    async def _do_freeze(self, folder: Path, verb: str) -> None:
        """`verb` is "pause" or "resume"."""
        container = self._container(folder)
        said = await shielded(self._children.attempt(container.launch.command(verb, folder.name)))
        if said and is_running(container.pid):
            raise EngineError(f"Could not {verb} the sandbox: {said}")

    async def _do_copy(self, folder: Path, pairs: list[list[str]]) -> None:
        """`folder` is the sandbox that gets the copies."""
        for source, target in pairs:
            with contextlib.closing(View()) as view:
                await self._within(folder, self._copy(Path(source), target, view))

    async def _copy(self, source: Path, target: str, view: View) -> None:
        with view.entered():
            copying.bar_links(source)
        command = copying.copy_command(source, target)
        await self._children.require("copy the sandbox's files", command, copying.REMEDY, view)

    async def _do_export(self, folder: Path, target: str, whole: bool) -> None:
        """Put its layer in `target`, or else all its files in place of what is there."""
        launch, source = self._container(folder).launch, upper_in(folder)
        with contextlib.closing(View()) as view:
            if whole:
                await self._children.require("clear a folder", removal.delete_command(Path(target)))
                with view.entered():
                    source = overlay.mount(folder, launch, writable=False)
            await self._copy(source, target, view)

    async def _do_signal(self, folder: Path, number: int) -> None:
        container = self._container(folder)
        if container.ending and not container.ending.done():
            os.kill(container.pid, number)

    async def _do_remove(self, folder: Path) -> None:
        await shielded(self._remove(folder))

    async def _remove(self, folder: Path) -> None:
        box = self._sandboxes[folder]
        await box.work.close()
        running = {c.pid: c.ending for c in box.containers.values() if c.ending}
        for pid, ending in running.items():
            if not ending.done():
                os.kill(pid, signal.SIGKILL)
        if running:
            await asyncio.wait(running.values(), timeout=removal.STOP_SECONDS)
        for container in box.containers.values():
            container.console.close()
        if box.containers:
            plain = {path for path, each in box.containers.items() if not each.has_cgroup}
            launches = {path: each.launch for path, each in box.containers.items()}
            await removal.remove(self._children, folder, launches, without_cgroup=plain)
        else:  # a monitor before us may have started them
            await removal.remove_by_its_files(self._children, folder)
        self._sandboxes.pop(folder, None)


def _furnish(folder: Path, root: Path, launch: Launch, process: Message) -> None:
    """Nothing runs there yet, so no link can change while we follow it."""
    for name, (uid, gid) in launch.owners.items():
        os.chown(folder / name, uid, gid)
    with contextlib.suppress(OSError):  # the image has its own, or no room for one
        (etc := resolved(root, "/etc")).mkdir(exist_ok=True)
        (etc / "mtab").symlink_to("/proc/mounts")
    working_dir, user = process["cwd"], process["user"]
    try:
        if not (place := resolved(root, working_dir)).is_dir():
            place.mkdir(parents=True)
            if launch.owns_working_dir:
                os.chown(place, user["uid"], user["gid"])
    except OSError as error:
        raise StartupError(
            f"cannot make the working directory {working_dir}: {error.strerror}",
            remedy="Choose a working_dir that the image has, or add it to the image.",
        ) from error


async def serve(stream: sockets.socket, _: int) -> None:
    os.umask(0o022)
    await Monitor(stream).run()
