"""What every tool is given. It lives on the private loop."""

import asyncio

from .._runtime.tasks import finish_all
from ._environments import Environments
from ._folder import Folder
from ._launcher import Launcher
from ._policy import SandboxToolPolicy


class Context:
    def __init__(self, launcher: Launcher, policy: SandboxToolPolicy) -> None:
        self.policy = policy
        self.launcher = launcher
        self.environments = Environments(launcher, policy)
        self.started_workspace: Folder | None = None
        self.lua: str | None = None
        self._starting = asyncio.Lock()

    async def workspace(self) -> Folder:
        """The mounted root, in a sandbox that starts when it is first needed."""
        async with self._starting:
            if self.started_workspace is None:
                self.started_workspace = await self.launcher.workspace()
        self.launcher.check_root()
        return self.started_workspace

    async def close(self) -> None:
        workspace = [self.started_workspace.box.stop()] if self.started_workspace else []
        await finish_all(self.environments.close(), *workspace)
