"""What every tool is given. It lives on the private loop."""

from __future__ import annotations

import asyncio
from typing import Any

from .._errors import NotRunningError
from .._runtime.loop import finish_all
from ._environments import Environments
from ._folder import Folder
from ._launcher import Launcher
from ._policy import SandboxToolPolicy
from ._refusals import AGENT_ERRORS, Refusal, Reply, refusal_for
from ._registry import Arguments, Tool


class Context:
    def __init__(self, launcher: Launcher, policy: SandboxToolPolicy) -> None:
        self.policy = policy
        self.launcher = launcher
        self.environments = Environments(launcher, policy)
        self.started_workspace: Folder | None = None
        self.lua: str | None = None
        self.closed = False
        self._starting = asyncio.Lock()
        self._calls: set[asyncio.Task[Any]] = set()

    async def workspace(self) -> Folder:
        """The mounted root, in a sandbox that starts when it is first needed."""
        async with self._starting:
            if self.started_workspace is None:
                self.started_workspace = await self.launcher.workspace()
        self.launcher.check_root()
        return self.started_workspace

    async def run(self, tool: Tool, args: Arguments) -> Reply:
        """The tool's reply. Only a failure that is not the agent's is raised."""
        self.check_open()
        task = asyncio.current_task()
        assert task is not None
        self._calls.add(task)
        try:
            return {"ok": True, **await tool.run(self, args)}
        except Refusal as refusal:
            return refusal.reply
        except AGENT_ERRORS as error:
            return refusal_for(error).reply
        except asyncio.CancelledError:
            self.check_open()
            raise
        finally:
            self._calls.remove(task)

    def check_open(self) -> None:
        if self.closed:
            raise NotRunningError("This tool core is closed.", remedy="Make a new one.")

    async def close(self) -> None:
        self.closed = True
        # A call that is still starting a container would otherwise leave it behind.
        for task in self._calls:
            task.cancel()
        if self._calls:
            await asyncio.wait(self._calls)
        workspace = [self.started_workspace.box.stop()] if self.started_workspace else []
        await finish_all(self.environments.close(), *workspace)
