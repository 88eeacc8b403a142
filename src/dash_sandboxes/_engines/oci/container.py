"""One started container."""

import asyncio
import contextlib
import re
import signal
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ..._errors import SandboxError, StartupError, UnknownUserError, ended_by_host
from ..._model.engine import Access, ContainerState, Stats, Stream
from ..._model.evidence import Inside, Machine
from ..._model.images import Snapshot
from ..._model.linux import shell_code
from ..._runtime.logs import logger
from ..._runtime.redact import printable_lines, redact
from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks, shielded
from .. import cgroups, first_process, inside, pausing, restarting
from ..first_process import KILLED, FirstGuest
from ..layers import Layers
from ..observing import Files, HostObserver
from ..podman.client.failures import as_it_joined, remedy_for
from ..podman.image_store import ImageStore
from ..worker.client import Gateway
from ..worker.process import is_at_work
from . import inventory, layers
from .bundle import Blueprint
from .client import Monitor
from .folders import is_running, upper_in

_EXITING_SECONDS = 10.0
_RUNTIME_SECONDS = 5.0


def _signal_number(name: str) -> int:
    """From such as "9", "sigint" or "SIGRTMIN+3". Any other text stands for SIGTERM."""
    if name.isdecimal():
        return int(name)
    base, offset = re.sub(r"^SIG|[+-]\d+$", "", name.upper()), re.search(r"[+-]\d+$", name)
    named = signal.Signals.__members__.get(f"SIG{base}")
    return named + int(offset[0] if offset else 0) if named else signal.SIGTERM


class OciContainer:
    lacks_working_dir = False

    def __init__(
        self,
        name: str,
        folder: Path,
        blueprint: Blueprint,
        store: ImageStore,
        monitor: Monitor,
        gateway: Gateway | None,
        redraw: Callable[[], None],
    ) -> None:
        """`redraw` writes its config anew, for a restart."""
        self.name, self.id, self.folder, self.spec = name, folder.name, folder, blueprint.spec
        self.machine = Machine(store.host.architecture)
        self.pid = 0
        self._store, self._monitor, self._gateway = store, monitor, gateway
        self._has_cgroup = bool(store.host.controllers)
        self._runtime_state = blueprint.runtime.root / self.id
        self._image, self._upper = [*map(Path, blueprint.layers)], upper_in(folder)
        self._layers = Layers(name, image=self._image, own=[self._upper])
        self._tasks, self._restarts = Tasks(), Tasks()
        self._first_guest: FirstGuest | None = None
        self._redraw, self._is_restarting = redraw, False
        self._restart_fault: SandboxError | None = None
        self._kills_outlived = (0, 0)

    async def start(self, volumes: Mapping[str, Path], *, is_fork: bool) -> None:
        """`volumes` has the folders of the sample's own, by target."""
        if first_process.can_start_guest(self.spec):
            self._first_guest = FirstGuest()
            with self._first_guest.carrier as carrier:
                await self._launch(carrier)
        else:
            await self._launch(None)
        files = Files(
            spec=self.spec,
            own=self._upper,
            below=self._image,
            image=self._image,
            volumes=volumes,
            is_fork=is_fork,
            as_root=self._monitor.launcher.run,
        )
        self.observer = HostObserver(
            self.id,
            lambda: self.pid if self.is_alive else None,
            files,
            has_own_pids=self.spec.has_own_pids,
        )
        if self.spec.service.restart != "no":
            self._restarts.start(
                restarting.supervise(self.spec, self._until_ended, self._start_again)
            )

    async def _launch(self, carrier: socket.socket | None) -> None:
        service = self.spec.service.name
        self._kills_outlived = (0, cgroups.oom_kills_of_machine() if self._is_limited else 0)
        try:
            self.pid = await self._monitor.call("start", self.folder, socket=carrier)
        except (StartupError, UnknownUserError) as error:
            if self._gateway:
                self._gateway.require_alive()
            reason = printable_lines(redact(error.problem))
            raise StartupError(
                f"Service {service!r} could not start: {reason}",
                service=service,
                remedy=error.remedy or remedy_for(reason, inventory.DOCTOR),
            ) from error
        self._cgroup = cgroups.Cgroup(self.id, self.pid)
        self._ending = self._tasks.start(self._watch())

    async def _watch(self) -> ContainerState:
        status = await self._monitor.call("wait", self.folder)
        code = KILLED if status is None else shell_code(status)
        ran_out = self._has_run_out_of_memory()
        # Nothing inside can kill PID 1, and ours exits as if killed only when the host ends it.
        was_killed = status == -signal.SIGKILL or (
            code == KILLED and first_process.is_our_init(self.spec)
        )
        if status is None or (self.spec.has_own_pids and was_killed and not ran_out):
            return first_process.killed_on_host(code, KILLED)
        code = first_process.exit_code(self.spec, code)
        return first_process.exited(self.spec, code, is_out_of_memory=ran_out and code == KILLED)

    @property
    def _is_limited(self) -> bool:
        return self._has_cgroup and bool(self.spec.service.limits.memory)

    def _oom_kills(self) -> tuple[int, int]:
        return self._cgroup.limit_events()[0], cgroups.oom_kills_of_machine()

    def _has_run_out_of_memory(self) -> bool:
        """Systemd removes a cgroup once it is empty, which leaves only the machine's count."""
        if not self._is_limited:
            return False
        now = self._oom_kills()
        which = 0 if self._cgroup.exists() else 1
        return now[which] > self._kills_outlived[which]

    async def _until_ended(self) -> int | None:
        state = await self._ended()
        return None if state.by_host else state.exit_code

    async def _start_again(self) -> bool:
        self._is_restarting = True
        try:
            self._redraw()
            await self._launch(None)
        except SandboxError as error:
            # The agent may have removed the service's program, but cannot have caused the rest.
            self._restart_fault = None if isinstance(error, StartupError) else error
            logger.warning("%s could not restart: %s", self.name, error.problem)
            return False
        self._is_restarting = False
        return True

    async def _ended(self) -> ContainerState:
        await asyncio.wait([ending := self._ending])
        if ending.cancelled():
            return ContainerState(running=False, description="removed", by_host=True)
        return ending.result()

    @property
    def is_alive(self) -> bool:
        return bool(self.pid) and not self._ending.done() and is_running(self.pid)

    async def open_stream(self, user: str | None, *, stdio: bool = False) -> Stream:
        if user is None and self._first_guest and (stream := self._first_guest.take()):
            return stream
        ours, theirs = socket_pair()
        entering = self._tasks.start(
            self._monitor.call("enter", self.folder, user=user, socket=theirs)
        )
        entering.add_done_callback(lambda _: theirs.close())

        async def finish() -> str:
            await asyncio.wait([entering], timeout=_RUNTIME_SECONDS)
            if entering.cancel() or entering.cancelled():
                return ""
            return as_it_joined(self.name, redact(entering.result()))

        return Stream(socket=ours, finish=finish, direct=True)

    async def state(self) -> ContainerState:
        await self.raise_if_host_failed()
        if not self.is_alive:  # it ends only once its last process has gone
            await asyncio.wait([self._ending], timeout=_EXITING_SECONDS)
        if self._ending.done():
            return await self._ended()
        limits, now = self.spec.service.limits, await self.stats()
        exhausted = cgroups.exhausted(limits, now, self._cgroup.memory_held()) if now else None
        return ContainerState(running=True, description="running", exhausted=exhausted)

    async def raise_if_host_failed(self, *, signalled: bool = False) -> None:
        self._monitor.require_alive()
        self._layers.require_intact()
        if fault := self._restart_fault:
            raise ended_by_host(f"The sandbox {self.name} could not restart: {fault.problem}")
        if not self._is_restarting and not self._runtime_state.exists():
            raise ended_by_host(f"The runtime's records of the sandbox {self.name} are gone.")
        if self._gateway:
            self._gateway.require_alive()
        # So that these kills explain no later death.
        if (
            self._is_limited
            and (now := self._oom_kills()) != self._kills_outlived
            and self.is_alive
            and is_at_work(self.pid)
        ):
            self._kills_outlived = now

    async def look_inside(self) -> Inside:
        if not self.is_alive:
            return Inside()
        seen = await asyncio.to_thread(inside.look, self.pid)
        oom_kills, pids_refused = self._cgroup.limit_events()
        return replace(seen, oom_kills=oom_kills, pids_refused=pids_refused)

    async def wait(self) -> int:
        code = (await self._ended()).exit_code
        return KILLED if code is None else code

    async def logs(self) -> str:
        return str(await self._monitor.call("logs", self.folder))

    async def access(self, user: str | None) -> Access:
        ports = self._gateway.ports.get(self.spec.service.name, ()) if self._gateway else ()
        return Access(
            shell=inventory.entry_to(self._monitor.launcher, self.folder, user, terminal=True),
            ports=ports,
        )

    async def stats(self) -> Stats | None:
        if "memory" in self._store.host.controllers:
            return self._cgroup.stats(self.spec.service.limits)
        return None

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        if not (self._has_cgroup and self.is_alive):
            async with pausing.stopped(self.pid if self.is_alive else None):
                yield
            return
        try:
            await shielded(self._monitor.call("freeze", self.folder, verb="pause"))
            yield
        finally:
            await shielded(self._monitor.call("freeze", self.folder, verb="resume"))

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        async def export(target: str, whole: bool) -> None:
            async with self.paused():
                await shielded(
                    self._monitor.call("export", self.folder, target=target, whole=whole)
                )
            await self.raise_if_host_failed()

        return await layers.save(self._store, self.spec, export, name, temporary=temporary)

    async def stop_politely(self) -> None:
        spec = self.spec
        number = _signal_number(spec.service.stop_signal or spec.image.stop_signal)
        with contextlib.suppress(SandboxError):
            if self.is_alive:
                await self._monitor.call("signal", self.folder, number=number)
                await asyncio.wait([self._ending], timeout=spec.stop_grace_period)

    async def kill(self) -> None:
        await self.end_restarts()
        await self._monitor.call("signal", self.folder, number=signal.SIGKILL)
        await asyncio.wait([self._ending], timeout=_EXITING_SECONDS)

    async def end_restarts(self) -> None:
        await self._restarts.close()

    async def let_go(self) -> None:
        await self.end_restarts()
        if self._first_guest:
            self._first_guest.close()
        await self._tasks.close()
