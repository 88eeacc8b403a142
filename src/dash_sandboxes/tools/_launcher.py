"""Starts a core's containers, all from one config: the workspace's, and each environment's."""

import contextlib
import dataclasses
import os
import secrets
from collections.abc import AsyncIterator
from pathlib import Path

from .._errors import ConfigError, EngineError, StartupError
from .._library import Sandbox
from .._loading.resolve import Resolved, Source, resolve
from .._model.configs import BridgeConfig, ContainerConfig, PodmanConfig
from .._model.images import Snapshot
from .._model.project import Mount, Service
from .._runtime.tasks import shielded
from ._folder import Folder
from ._policy import SandboxToolPolicy
from ._refusals import AGENT_ERRORS

MIB = 1024**2
_WORKSPACE = "/workspace"


class Launcher:
    def __init__(self, source: Source, root: Path, policy: SandboxToolPolicy) -> None:
        if isinstance(source, BridgeConfig):
            raise ConfigError(
                "A tool core starts containers of its own, which it cannot do over a bridge.",
                remedy="Give an image, a file, a PodmanConfig or an OciConfig.",
            )
        config_type = type(source) if isinstance(source, ContainerConfig) else PodmanConfig
        resolved = resolve(source, config_type)
        self.root = root
        self._mounted: os.stat_result | None = None
        self.config, self._project = resolved.config, resolved.project
        if len(self._project.services) > 1:
            raise ConfigError(
                "A tool core takes one service: a snapshot or a fork would leave the others out.",
                remedy="Give an image, or a compose file with a single service.",
            )
        service = self._project.services[self._project.default]
        self.memory_limit = service.limits.memory
        if self.memory_limit is None and policy.memory_mb:
            self.memory_limit = policy.memory_mb * MIB
        limits = dataclasses.replace(service.limits, memory=self.memory_limit)
        self._service = dataclasses.replace(service, limits=limits, fallback_working_dir=_WORKSPACE)

    def mounted_folders(self) -> list[Path]:
        """The host's folders that an agent can see."""
        binds = [m.source for m in self._service.mounts if m.type == "bind" and m.source]
        return [self.root, *(Path(source).resolve() for source in binds)]

    async def workspace(self) -> Folder:
        service = self._service
        target = service.working_dir if service.working_dir not in (None, "/") else None
        target = target or _WORKSPACE
        mount = Mount(type="bind", source=str(self.root), target=target, options=("z",))
        # Under rootless Podman the container's root is the one user who owns the caller's files.
        user = service.user or "0"
        service = dataclasses.replace(
            service, mounts=(*service.mounts, mount), working_dir=target, user=user
        )
        async with self._starting(service) as folder:
            await self._check_mount(folder)
            self._mounted = self.root.stat()
        return folder

    def check_root(self) -> None:
        """Only the host can take the mounted folder away, so that is never an agent's refusal."""
        with contextlib.suppress(OSError):
            if self._mounted and os.path.samestat(self._mounted, self.root.stat()):
                return
        raise EngineError(
            f"The workspace {self.root} was removed or replaced on the host while in use.",
            remedy="Make a new tool core. To empty a workspace, remove only what is in it.",
        )

    async def environment(self, snapshot: Snapshot | None) -> Folder:
        service = self._service.on_image(snapshot.image) if snapshot else self._service
        async with self._starting(service) as folder:
            if not snapshot:
                await _check_not_mounted(folder)
        return folder

    @contextlib.asynccontextmanager
    async def _starting(self, service: Service) -> AsyncIterator[Folder]:
        project = dataclasses.replace(self._project, services={service.name: service})
        box = Sandbox(Resolved(self.config, project))
        try:
            await box.start()
            yield await Folder.open(box)
        except BaseException as error:
            await shielded(box.stop())
            if isinstance(error, AGENT_ERRORS):
                # No call has run in this container yet, so this is no answer to one.
                raise StartupError(f"The sandbox failed as it started: {error}") from error
            raise

    async def _check_mount(self, folder: Folder) -> None:
        """Otherwise each write would be refused, or be lost, and the agent be scored on that."""
        probe = f".dash-probe-{secrets.token_hex(8)}"
        try:
            await folder.box.write_file(str(folder.root / probe), b"")
        except PermissionError:
            raise ConfigError(
                f"The sandbox's user cannot write to the workspace {self.root}.",
                remedy="Name no user in the config, or let that user write there.",
            ) from None
        shared = (self.root / probe).exists()
        await folder.discard(probe)
        if not shared:
            raise ConfigError(
                f"The engine mounted a folder that is not this machine's {self.root}.",
                remedy="With a remote engine, put the workspace in a folder that both share.",
            )


async def _check_not_mounted(folder: Folder) -> None:
    table = await folder.box.read_file("/proc/self/mountinfo", text=False)
    points = {line.split()[4].replace(b"\\040", b" ") for line in table.splitlines()} - {b"/"}
    if any(str(path).encode() in points for path in (folder.root, *folder.root.parents)):
        raise ConfigError(
            f"The working directory {folder.root} is on a volume or mount, which snapshots and "
            "forks would leave out.",
            remedy="Set working_dir in the config to a folder of the image itself.",
        )
