"""One started container."""

from dataclasses import dataclass
from pathlib import Path

from ..._errors import EngineError, UnsupportedError
from ..._guest import GUEST_PATH
from ..._model.engine import Access, ContainerState, PublishedPort, Stats, Stream
from ..._model.images import Snapshot
from ..._model.plan import ContainerSpec
from . import networks, usage
from .client import Podman
from .client.commands import shell_command
from .image_store import ImageStore
from .images import PodmanImage

_KILLED = 137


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

    async def open_stream(self, user: str | None) -> Stream:
        direct = self.store.host.passes_descriptors
        return await Podman().open_stream(self.name, self.guest_path, user, direct=direct)

    async def state(self) -> ContainerState:
        details = await Podman().inspect(self.name)
        if details is None:
            return ContainerState(running=False, description="removed")
        state, limits = details["State"], self.spec.service.limits
        if state["Status"] == "running":
            try:
                evidence = await usage.exhausted(self.store.host, self.id, state["Pid"], limits)
            except EngineError:  # it stopped while we looked
                evidence = None
            return ContainerState(running=True, description="running", exhausted=evidence)
        if state["Status"] not in ("exited", "stopped"):
            return ContainerState(running=False, description=state["Status"])
        code = state["ExitCode"]
        # Podman 4 leaves OOMKilled false.
        noted = code == _KILLED and self.folder is not None and (self.folder / "oom").exists()
        return ContainerState(
            running=False,
            description=f"exited with code {code}",
            exit_code=code,
            exhausted=usage.out_of_memory(limits) if noted or state.get("OOMKilled") else None,
        )

    async def raise_if_host_failed(self) -> None:
        """Podman sends no signal of its own to a command."""

    async def wait(self) -> int:
        return await Podman().wait(self.name)

    async def logs(self) -> str:
        return await Podman().last_lines(self.name, may_be_huge=self.is_attached)

    async def access(self, user: str | None) -> Access:
        ports = await self._ports() if networks.is_published(self.spec.service) else ()
        shell = shell_command(self.name, user, self.spec.working_dir)
        return Access(shell=shell, vscode=user is None, ports=ports)

    async def _ports(self) -> tuple[PublishedPort, ...]:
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

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        return await self.store.snapshots.take(self.name, self.spec, name, temporary=temporary)

    async def stats(self) -> Stats | None:
        if "memory" in self.store.host.controllers:
            return await usage.of_cgroup(self.name, self.spec.service.limits)
        if self.spec.service.pid:  # its /proc shows the processes of others too
            raise UnsupportedError(
                "Podman cannot measure this container, because it has no cgroup of its own.",
                remedy="Rootless Podman needs cgroups version 2 and a systemd user session.",
            )
        return None
