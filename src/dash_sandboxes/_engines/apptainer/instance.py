"""A running Apptainer instance, seen as a container."""

import asyncio
import contextlib
import functools
import itertools
import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

import psutil

from ..._errors import EngineError, StartupError, host_errors
from ..._model.engine import Access, ContainerState, Stats, Stream
from ..._model.evidence import Inside, Machine
from ..._model.linux import shell_code
from ..._model.plan import ContainerSpec, is_root
from ..._runtime.logs import logger, not_enforced
from ..._runtime.paths import end_of_log
from ..._runtime.processes import Child, Result, run_process
from ..._runtime.redact import printable_lines, redact
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks, shielded
from .. import inside, pausing, restarting
from ..first_process import KILLED, exited
from ..host_processes import is_running
from ..layers import Layers
from ..observing import Files, HostObserver
from ..worker.client import Gateway
from . import as_root, namespace, removal
from .commands import InstanceCommands, Setup
from .first_process import FirstProcess
from .image import UnpackedImage
from .sample_folder import upper_in

# Apptainer runs the scripts in these for every process that joins.
_OWN_FOLDERS = tuple(f"/.singularity.d/{name}" for name in ("", "actions", "env", "dash-sandboxes"))
# A logout may reach the main process first, and our guest must live to tell of its own turn.
_SWEEP_SECONDS = 1.0
_MAKE_FOLDER_FOR = 'test -d "$1" || { mkdir -p "$1" && chown "$2" "$1"; }'


class Instance:
    def __init__(
        self, name: str, folder: Path, spec: ContainerSpec[UnpackedImage], gateway: Gateway | None
    ) -> None:
        self._gateway = gateway
        self.name = self.id = name
        self.spec = spec
        self.lacks_working_dir = False
        self.init: FirstProcess | None = None
        self._folder = folder
        self._commands = InstanceCommands(name, folder, spec.capabilities)
        self._env = self._commands.env
        self._main: Child | None = None
        self.machine = Machine(os.uname().machine)
        self._upper = upper_in(folder)
        self._layers = Layers(name, image=[spec.image.rootfs], own=[self._upper])
        self._main_ended_first = self._is_restarting = self._was_killed = False
        self.observer: HostObserver | None = None
        self._stream_numbers = itertools.count()

    @property
    def known_init(self) -> FirstProcess | None:
        """None while a start may have made one that we have not heard of."""
        return None if self._is_restarting else self.init

    async def launch(self, setup: Setup) -> str | None:
        """Start the instance, or give what Apptainer said was wrong."""
        self._setup = setup
        # For real root, Apptainer's own overlay is sound.
        result, obstacle = await self._start(setup, own_overlay=os.geteuid() != 0), None
        if result.returncode == namespace.FAILED:
            result, obstacle = await self._start(setup, own_overlay=False), result.error_text
        if not result.ok:
            return result.error_text
        try:
            self.init = FirstProcess(int((self._folder / "pid").read_text()))
            mounts = Path(f"/proc/{self.init.pid}/mounts").read_text(errors="replace")
        except (OSError, ValueError, psutil.Error):
            return "it stopped as soon as it had started"
        # Where the kernel refuses Apptainer too, it turns to FUSE, which has no such fault.
        if obstacle and re.search(r"^\S+ / overlay (?!\S*userxattr)", mounts, re.MULTILINE):
            not_enforced(
                "In Apptainer sandboxes on this host, deleting a folder of the image will fail, "
                f"because we cannot mount their files ourselves ({obstacle}). That needs user "
                "namespaces for Python too, and APPTAINER_TMPDIR on a local disk."
            )
        return None

    async def _start(self, setup: Setup, *, own_overlay: bool) -> Result:
        argv, log = self._commands.start(setup, own_overlay=own_overlay), self._folder / "start.log"
        # A file, because the instance may hold it open, and write to it, long after the start.
        with log.open("wb") as file:
            starting = run_process(
                *argv, env=self._env, cwd=self._folder, stdout=file, stderr=file, ends_with_us=True
            )
            result = await shielded(starting)
        return Result(result.returncode, "", end_of_log(log))

    def observe(
        self, volumes: Mapping[str, Path], in_layer: Sequence[str], *, is_fork: bool
    ) -> None:
        """Once it has been launched."""
        image = self.spec.image.rootfs
        files = Files(
            spec=self.spec,
            own=self._upper,
            below=[image],
            image=[image],
            volumes=volumes,
            volumes_in_layer=in_layer,
            is_fork=is_fork,
            as_root=functools.partial(
                as_root.run_job, "read", self._folder, str(image), timeout=None, ends_with_us=True
            ),
        )
        self.observer = HostObserver(self.id, self._first_pid, files, has_own_pids=True)

    def _first_pid(self) -> int | None:
        return self.init.pid if self.init and self.init.is_alive() else None

    async def start_service(self, tasks: Tasks) -> None:
        spec = self.spec
        volumes = [mount.target for mount in spec.mounts if mount.type == "volume"]
        if missing := [folder for folder in volumes if not spec.image.has_folder(folder)]:
            await self._set_up(", ".join(missing), "0", "mkdir", "-p", "--", *missing)
        may_be_missing = bool(spec.service.mounts) or not spec.image.has_folder(spec.working_dir)
        if not spec.argv:
            self.lacks_working_dir = may_be_missing
            return
        if may_be_missing:
            await self._make_working_dir()
        self._main = await self._start_main()
        tasks.start(restarting.supervise(spec, self._until_ended, self._start_again))

    async def _make_working_dir(self) -> None:
        """The main process needs it before there is a session that could make it."""
        folder, user = self.spec.working_dir, self.spec.user
        if is_root(user) or not self.spec.owns_working_dir:
            await self._set_up(folder, "0", "mkdir", "-p", "--", folder)
        else:
            owner = await self._set_up(folder, user, "sh", "-c", "echo $(id -u):$(id -g)")
            await self._set_up(folder, "0", "sh", "-c", _MAKE_FOLDER_FOR, "sh", folder, owner)

    async def _set_up(self, folder: str, user: str, *command: str) -> str:
        argv = self._commands.guest(user, "init", "--", *command)
        if not (result := await run_process(*argv, env=self._env)).ok:
            raise StartupError(
                f"Cannot make {folder} in the sandbox, as user {user!r}: {result.error_text}",
                service=self.spec.service.name,
            )
        return result.stdout.strip()

    async def _start_main(self) -> Child:
        spec, stdin = self.spec, Path(os.devnull)
        argv = self._commands.guest(spec.user, "init", "--", *spec.argv, cwd=spec.working_dir)
        if spec.service.stdin_open:
            stdin = self._folder / "stdin"
            stdin.unlink(missing_ok=True)
            os.mkfifo(stdin)  # opened for writing too, it never reaches its end
        with stdin.open("r+b", buffering=0) as source, (self._folder / "log").open("ab") as log:
            return await Child.start(argv, stdin=source, stdout=log, stderr=log, env=self._env)

    async def _until_ended(self) -> int | None:
        assert self._main
        await self._stop_with(self._main)
        return (await self.state()).exit_code

    async def _start_again(self) -> bool:
        """On the same files."""
        if self._was_killed:
            return False
        self._is_restarting = True
        if said := await self.launch(self._setup):
            logger.warning("%s could not restart: %s", self.name, printable_lines(said))
            return False
        self._main = await self._start_main()
        self._is_restarting = self._main_ended_first = False
        return True

    async def _stop_with(self, main: Child) -> None:
        """An instance would run on without its main process. A Docker container does not."""
        await main.exits_within(None)
        self._main_ended_first = bool(self._first_pid())
        if main.returncode == 128 + signal.SIGTERM:
            await asyncio.sleep(_SWEEP_SECONDS)
        await removal.stop(self.name, self.init)

    async def open_stream(self, user: str | None, *, stdio: bool = False) -> Stream:
        user = user or self.spec.user
        argv = self._commands.guest(user, "serve", "0")
        log = self._folder / f"guest-{next(self._stream_numbers)}.log"
        with host_errors("open a stream into the sandbox"), log.open("wb") as stderr:
            ours, theirs = socket_pair()
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.callback(ours.close)
                end = theirs.fileno()
                child = await Child.start(argv, stdin=end, stdout=end, stderr=stderr, env=self._env)
                on_failure.pop_all()

        async def finish() -> str:
            if not await child.exits_within(1):
                await child.end(1)
            said = redact(end_of_log(log))
            with contextlib.suppress(OSError):
                log.unlink()
            return said

        return Stream(socket=ours, finish=finish, direct=True)

    async def state(self) -> ContainerState:
        await self.raise_if_host_failed()
        killed = ContainerState(running=False, description="killed on the host", by_host=True)
        main_has_exited = self._main and self._main.returncode is not None
        if self._first_pid():
            if not main_has_exited:
                return ContainerState(running=True, description="running")
        elif self.init and not self._main_ended_first and await self.init.was_killed():
            return killed
        if self._main is None:
            return ContainerState(running=False, description="stopped")
        code = await self.wait()
        if self._main.returncode == -signal.SIGTERM:  # see `exit_with` in the guest's init.c
            return killed
        return exited(self.spec, code, is_out_of_memory=False)

    async def raise_if_host_failed(self, *, signalled: bool = False) -> None:
        if not (self._folder / "pid").exists():
            raise EngineError(f"The sandbox {self.name} was removed while it was in use.")
        if self._gateway:
            self._gateway.require_alive()
        await asyncio.to_thread(self._layers.require_intact)  # the cache may be far away

    async def look_inside(self) -> Inside:
        pid = self._first_pid()
        return await asyncio.to_thread(inside.look, pid, _OWN_FOLDERS) if pid else Inside()

    async def wait(self) -> int:
        if self._main:
            return shell_code((await self._main.result()).returncode)
        while self.init and is_running(self.init):
            await asyncio.sleep(0.5)
        return KILLED

    async def kill(self) -> None:
        self._was_killed = True
        await removal.stop(self.name, self.known_init)

    async def stats(self) -> Stats | None:
        """The core adds up its processes."""
        return None

    def paused(self) -> contextlib.AbstractAsyncContextManager[None]:
        return pausing.stopped(self._first_pid())

    async def logs(self) -> str:
        return end_of_log(self._folder / "log")

    async def access(self, user: str | None) -> Access:
        ports = self._gateway.ports.get(self.spec.service.name, ()) if self._gateway else ()
        shell = self._commands.shell(user or self.spec.user, self.spec.working_dir)
        return Access(shell=shell, ports=ports)
