"""ms-enclave's `docker` sandbox type, on Podman."""

import shlex
import time
from typing import Any

from ms_enclave.sandbox import Sandbox as EnclaveSandbox
from ms_enclave.sandbox.model import (
    CommandResult,
    DockerSandboxConfig,
    ExecutionStatus,
    SandboxConfig,
    SandboxStatus,
    SandboxType,
    ToolResult,
)

from ..._errors import ConfigError, NotRunningError
from ..._library import Sandbox
from ..._loading.resolve import Resolved
from ..._runtime.logs import not_enforced
from .._box import HarnessBox
from ._archive import unpack
from ._config import resolve_config


class PodmanSandbox(EnclaveSandbox):
    """Stands in for ms-enclave's `DockerSandbox`, and takes its config.

    `pull_progress` and `docker_executor_workers` have no effect. In place of `container_id`,
    `metadata` has `dash_sandbox_id`, which is the sandbox's name in `dash-sandboxes ps`.
    """

    _config_type: Any = DockerSandboxConfig

    def __init__(self, config: SandboxConfig, sandbox_id: str | None = None) -> None:
        if not isinstance(config, DockerSandboxConfig):
            config = self._config_type(**config.model_dump())
        super().__init__(config, sandbox_id)
        self._box: HarnessBox | None = None

    @property
    def sandbox_type(self) -> SandboxType:
        return SandboxType.DOCKER

    async def start(self) -> None:
        if self._box and self.status not in (SandboxStatus.STOPPED, SandboxStatus.ERROR):
            return
        await self.cleanup()
        self.update_status(SandboxStatus.INITIALIZING)
        try:
            if not self.config.remove_on_exit:
                not_enforced(
                    "With remove_on_exit=False a stopped sandbox keeps running until cleanup(),"
                    " and does not outlive this process."
                )
            self._box = HarnessBox(self._resolve())
            await self._box.sandbox.start()
            await self._prepare(self._box)
        except BaseException as error:
            self.update_status(SandboxStatus.ERROR)
            self.metadata["error"] = str(error)
            await self.cleanup()
            raise
        self.metadata.update(engine="podman", dash_sandbox_id=self._box.sandbox.id)
        self.metadata.pop("error", None)
        self.update_status(SandboxStatus.RUNNING)

    async def stop(self) -> None:
        # Neither `async with` nor the manager calls `cleanup`.
        if self.config.remove_on_exit:
            self.update_status(SandboxStatus.STOPPING)
            try:
                await self.cleanup()
            except Exception:
                self.update_status(SandboxStatus.ERROR)
                raise
        self.update_status(SandboxStatus.STOPPED)

    async def cleanup(self) -> None:
        if self._box:
            await self._box.sandbox.stop()
            self._box = None

    async def get_execution_context(self) -> Sandbox | None:
        """The `dash_sandboxes.Sandbox` underneath, for tools of your own."""
        return self._box.sandbox if self._box else None

    async def execute_tool(self, tool_name: str, parameters: dict[str, Any]) -> ToolResult:
        box = self._running()
        result = await super().execute_tool(tool_name, parameters)
        if box.failure:  # the stock tools report any exception as the code's own failure
            self.update_status(SandboxStatus.ERROR)
            self.metadata["error"] = str(box.failure)
            raise box.failure
        return result

    async def execute_command(
        self, command: str | list[str], timeout: float | None = None, stream: bool = True
    ) -> CommandResult:
        """As on Docker, a string goes through `sh` only if it has a timeout.

        The file tool relies on that: it leaves `$` and backticks in file names unquoted.
        `stream`, which there copies output to the log, has no effect.
        """
        limit = timeout if timeout and timeout > 0 else None
        argv = shlex.split(command) if isinstance(command, str) and not limit else command
        began = time.monotonic()
        done = await self._running().run(argv, timeout=limit)
        if done.code is None:
            status, code = ExecutionStatus.TIMEOUT, -1
            stderr = done.stderr or f"Command timed out after {timeout} seconds"
        else:
            status = ExecutionStatus.ERROR if done.code else ExecutionStatus.SUCCESS
            code, stderr = done.code, done.stderr
        return CommandResult(
            command=command,
            status=status,
            exit_code=code,
            stdout=done.stdout,
            stderr=stderr,
            execution_time=time.monotonic() - began,
        )

    async def put_archive(self, target_dir: str, data: bytes) -> bool:
        """Unpack a tar archive into `target_dir`. The image needs no `tar`.

        Files replace what was there, belong to root and have the current time. An archive with a
        device file, or with `..` in a name, is refused.
        """
        box = self._running()
        if not target_dir:
            raise ConfigError("target_dir must not be empty.")
        await unpack(box, data, target_dir)
        return True

    def _resolve(self) -> Resolved:
        return resolve_config(self.config)

    async def _prepare(self, box: HarnessBox) -> None:
        await self.initialize_tools()

    def _running(self) -> HarnessBox:
        if self._box is None or self.status == SandboxStatus.STOPPED:
            raise NotRunningError(
                f"Sandbox {self.id} is not running.", remedy="Call start() first."
            )
        return self._box
