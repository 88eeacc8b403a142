"""One started container."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._errors import EngineError, UnsupportedError
from ..._guest import GUEST_PATH, KILLED_INSIDE
from ..._model.engine import Access, ContainerState, PublishedPort, Stats, Stream
from ..._model.evidence import Inside, Machine
from ..._model.images import Snapshot
from ..._model.plan import ContainerSpec
from ..._runtime.logs import warn_once
from ..._runtime.tasks import shielded
from .. import cgroups, first_process, inside, pausing
from ..first_process import KILLED, FirstGuest
from ..observing import Files, HostObserver
from ..worker.client import Gateway
from . import network_helpers, networks, usage
from .client import Podman
from .client.commands import shell_command
from .client.launcher import launcher_of
from .image_store import ImageStore
from .images import PodmanImage
from .on_disk import OnDisk

_EXITING_SECONDS = 10.0
_SET_BY_HOST = {"paused": "paused", "stopping": "stopped", "removing": "removed"}


@dataclass(kw_only=True)
class PodmanContainer:
    name: str
    id: str
    spec: ContainerSpec[PodmanImage]
    lacks_working_dir: bool

    store: ImageStore
    guest_path: str = GUEST_PATH
    is_attached: bool = False
    # The folder that podman was started in, where its monitor notes an out-of-memory kill.
    folder: Path | None = None
    # The pids of programs that serve its network, and that will end with another job.
    borrowed_helpers: Sequence[str] = ()
    gateway: Gateway | None = None
    first_guest: FirstGuest | None = None
    # The targets of the sample's own volumes.
    volumes: Sequence[str] = ()
    # The folders of the task's image, where Podman's record of the container does not lead to them.
    image_folders: Sequence[Path] = ()
    is_fork: bool = False

    def __post_init__(self) -> None:
        host = self.store.host
        self.machine = Machine(host.architecture)
        self._on_disk = None if host.remote else OnDisk(host, self.name, self.id, self.folder)
        self.observer: HostObserver | None = self._observe(self._on_disk) if self._on_disk else None

    def _observe(self, on_disk: OnDisk) -> HostObserver:
        self.image_folders, files = self.image_folders or on_disk.below, None
        if on_disk.own and self.image_folders:
            files = Files(
                spec=self.spec,
                own=on_disk.own,
                below=on_disk.below,
                image=self.image_folders,
                volumes={
                    to: folder for to, folder in on_disk.sources.items() if to in self.volumes
                },
                is_fork=self.is_fork,
                as_root=lambda *command: launcher_of(self.store.host.rootless).run(*command),
            )
        return HostObserver(self.id, on_disk.pid, files, has_own_pids=self.spec.has_own_pids)

    async def open_stream(self, user: str | None, *, stdio: bool = False) -> Stream:
        direct = self.store.host.passes_descriptors and not stdio
        if direct and user is None and self.first_guest and (stream := self.first_guest.take()):
            return stream
        if identity := self._identity_for_guest(user):
            guest = (self.guest_path, "as", identity)
            return await Podman().open_stream(self.name, guest, "0:0", direct=direct)
        return await Podman().open_stream(self.name, [self.guest_path], user, direct=direct)

    def _identity_for_guest(self, user: str | None) -> str | None:
        """Before 5.5, `podman exec` drops the primary group, and for a named user `group_add`.

        So the guest starts as root, and takes on this identity before it serves anything.
        """
        if self.is_attached or self.store.host.version >= (5, 5):
            return None
        identity, service = self.spec.identity(user), self.spec.service
        if user and {*service.group_add} - {"keep-groups"} and not identity:
            warn_once(
                f"`group_add` of service {service.name!r} does not reach commands that name "
                "another user. That needs Podman 5.5, or else the capabilities SETUID and "
                "SETGID and no `userns_mode`."
            )
        return identity

    async def state(self) -> ContainerState:
        details = await self._inspect_once_settled()
        if details is None:  # someone else's container may remove itself when it exits
            return ContainerState(
                running=False, description="removed", by_host=not self.is_attached
            )
        state, limits = details["State"], self.spec.service.limits
        if state["Status"] == "running":
            try:
                evidence = await usage.exhausted(self.store.host, self.id, state["Pid"], limits)
            except EngineError:  # it stopped while we looked
                evidence = None
            return ContainerState(running=True, description="running", exhausted=evidence)
        if state["Status"] in ("exited", "stopped"):
            return await self._how_it_ended(state)
        status = state["Status"]
        return ContainerState(
            running=False,
            description=_SET_BY_HOST.get(status, status),
            by_host=status in _SET_BY_HOST,
            paused=status == "paused",
        )

    async def _inspect_once_settled(self) -> Any:
        """Podman calls a container running until its last process has gone."""
        on_disk = self._on_disk
        deadline = asyncio.get_running_loop().time() + _EXITING_SECONDS
        while True:
            details = await Podman().inspect(self.name)
            is_running = details and details["State"]["Status"] == "running"
            is_exiting = is_running and on_disk and on_disk.is_visible and not on_disk.pid()
            if not is_exiting or asyncio.get_running_loop().time() > deadline:
                return details
            await asyncio.sleep(0.1)

    async def _how_it_ended(self, state: Any) -> ContainerState:
        code = state["ExitCode"]
        is_out_of_memory = may_be_out_of_memory = bool(state.get("OOMKilled"))
        if self._on_disk:
            ran_out = self._on_disk.ran_out_of_memory(podman_says=is_out_of_memory)
            is_out_of_memory = may_be_out_of_memory = ran_out and code in (KILLED, KILLED_INSIDE)
        elif self.store.host.version < (5,):
            may_be_out_of_memory = bool(self.spec.service.limits.memory)
        # Nothing inside can kill a first process, and one that only waits has no other way to end.
        only_waits = self.spec.runs_nothing and not (self.is_attached or self.spec.service.pid)
        was_killed = code == KILLED and (only_waits or self._has_our_init)
        # Podman has no code for a container whose monitor was killed.
        if (
            (was_killed and not may_be_out_of_memory)
            or code < 0
            or await Podman().was_told_to_end(self.id, state)
        ):
            return first_process.killed_on_host(code, self._exit_code(code))
        code = self._exit_code(code)
        return first_process.exited(self.spec, code, is_out_of_memory=is_out_of_memory)

    @property
    def _has_our_init(self) -> bool:
        return first_process.is_our_init(self.spec) and not self.is_attached

    def _exit_code(self, code: int) -> int:
        return code if self.is_attached else first_process.exit_code(self.spec, code)

    async def raise_if_host_failed(self, *, signalled: bool = False) -> None:
        if self._on_disk and not self.is_attached:  # its owner may restart or remove it
            self._on_disk.require_intact(restarts_itself=self.spec.service.restart != "no")
            self._on_disk.forget_kills_outlived()
        network_helpers.require_alive(self.borrowed_helpers)
        if self.gateway:
            self.gateway.require_alive()

    def kill_ahead_of_removal(self) -> None:
        """`podman rm` would kill each container in turn, and wait a tenth of a second for it."""
        service = self.spec.service
        # Otherwise it would come back, or leave other processes that Podman no longer looks for.
        ends_whole = service.restart == "no" and not service.pid
        if ends_whole and (pid := self._on_disk and self._on_disk.pid()):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)

    async def kill(self) -> None:
        self.kill_ahead_of_removal()
        await Podman().stop(self.name, 0)

    async def look_inside(self) -> Inside:
        pid = self._on_disk.pid() if self._on_disk else None
        if pid is None:
            return Inside()
        seen = await asyncio.to_thread(inside.look, pid)
        oom_kills, pids_refused = cgroups.Cgroup(self.id, pid).limit_events()
        return replace(seen, oom_kills=oom_kills, pids_refused=pids_refused)

    async def wait(self) -> int:
        return self._exit_code(await Podman().wait(self.name))

    async def logs(self) -> str:
        return await Podman().last_lines(self.name, may_be_huge=self.is_attached)

    async def access(self, user: str | None) -> Access:
        ports = await self._ports() if networks.is_published(self.spec.service) else ()
        shell = shell_command(self.name, user, self.spec.working_dir)
        return Access(shell=shell, vscode=user is None, ports=ports)

    async def _ports(self) -> tuple[PublishedPort, ...]:
        if self.gateway:
            return self.gateway.ports.get(self.spec.service.name, ())
        details = await Podman().inspect(self.name) or {}
        return tuple(
            PublishedPort(
                container_port=int(port.partition("/")[0]),
                protocol=port.partition("/")[2],
                host_ip=binding["HostIp"] or "0.0.0.0",
                host_port=int(binding["HostPort"]),
            )
            for port, bindings in (details.get("NetworkSettings", {}).get("Ports") or {}).items()
            for binding in bindings or ()
        )

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        if not self.store.host.controllers:
            async with pausing.stopped(self._on_disk.pid() if self._on_disk else None):
                yield
            return
        try:
            await Podman().pause(self.name)
            yield
        finally:
            await shielded(Podman().unpause(self.name))

    async def snapshot(self, name: str, *, temporary: bool, is_paused: bool = False) -> Snapshot:
        """A commit can pause it too, if it has a cgroup."""
        by_commit = bool(self.store.host.controllers) and not is_paused
        async with contextlib.nullcontext() if is_paused or by_commit else self.paused():
            return await self.store.snapshots.take(
                self.name, self.spec, name, temporary=temporary, pause=by_commit
            )

    async def stats(self) -> Stats | None:
        if "memory" in self.store.host.controllers:
            return await usage.of_cgroup(self.name, self.spec.service.limits)
        if self.spec.service.pid:  # its /proc shows the processes of others too
            raise UnsupportedError(
                "Podman cannot measure this container, because it has no cgroup of its own.",
                remedy="Rootless Podman needs cgroups version 2 and a systemd user session.",
            )
        return None
