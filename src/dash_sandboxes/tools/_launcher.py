"""Starts a core's containers, all from one config: the workspace's, and each environment's."""

import contextlib
import dataclasses
from collections.abc import AsyncIterator

from .._errors import ConfigError, StartupError
from .._library import Sandbox
from .._loading.resolve import Resolved, Source, resolve
from .._model.configs import BridgeConfig, ContainerConfig, PodmanConfig
from .._model.images import Snapshot
from .._model.project import Service
from .._runtime.tasks import shielded
from ._folder import Folder
from ._policy import SandboxToolPolicy
from ._refusals import AGENT_ERRORS

MIB = 1024**2
WORKSPACE = "/workspace"


class Launcher:
    def __init__(self, source: Source, policy: SandboxToolPolicy) -> None:
        if isinstance(source, BridgeConfig):
            raise ConfigError(
                "A tool core starts containers of its own, which it cannot do over a bridge.",
                remedy="Give an image, a file, a PodmanConfig or an OciConfig.",
            )
        config_type = type(source) if isinstance(source, ContainerConfig) else PodmanConfig
        resolved = resolve(source, config_type)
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
        self.service = dataclasses.replace(service, limits=limits, fallback_working_dir=WORKSPACE)

    async def environment(self, snapshot: Snapshot | None) -> Folder:
        service = self.service.on_image(snapshot.image) if snapshot else self.service
        async with self.starting(service) as folder:
            if not snapshot:
                await _check_not_mounted(folder)
        return folder

    @contextlib.asynccontextmanager
    async def starting(self, service: Service) -> AsyncIterator[Folder]:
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


async def _check_not_mounted(folder: Folder) -> None:
    table = await folder.box.read_file("/proc/self/mountinfo", text=False)
    points = {line.split()[4].replace(b"\\040", b" ") for line in table.splitlines()} - {b"/"}
    if any(str(path).encode() in points for path in (folder.root, *folder.root.parents)):
        raise ConfigError(
            f"The working directory {folder.root} is on a volume or mount, which snapshots and "
            "forks would leave out.",
            remedy="Set working_dir in the config to a folder of the image itself.",
        )
