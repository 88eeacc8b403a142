"""What every tool is given. It lives on the private loop."""

import asyncio

from .._runtime.tasks import finish_all
from ._environments import Environments
from ._folder import Folder
from ._launcher import Launcher
from ._policy import SandboxToolPolicy
from ._workspace import Workspace


class Context:
    def __init__(self, source: Workspace, launcher: Launcher, policy: SandboxToolPolicy) -> None:
        self.policy = policy
        self.source = source
        self.launcher = launcher
        self.environments = Environments(launcher, policy)
        self.started_workspace: Folder | None = None
        self.lua: str | None = None
        self._starting = asyncio.Lock()

    async def workspace(self) -> Folder:
        """It is opened, and a sandbox of our own is started, when it is first needed."""
        async with self._starting:
            if self.started_workspace is None:
                self.started_workspace = await self.source.open()
        self.source.check()
        return self.started_workspace

    async def close(self) -> None:
        ours = None if self.source.is_given else self.started_workspace
        workspace = [ours.box.stop()] if ours else []
        await finish_all(self.environments.close(), *workspace)
