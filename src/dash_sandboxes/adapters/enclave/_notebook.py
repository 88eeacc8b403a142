"""ms-enclave's `docker_notebook` sandbox type, with no gateway and no published port."""

import copy
from importlib import resources

from ms_enclave.sandbox.model import (
    CommandResult,
    DockerNotebookConfig,
    ExecutionStatus,
    SandboxType,
)
from ms_enclave.sandbox.tools import Tool
from ms_enclave.sandbox.tools.sandbox_tools.notebook_executor import NotebookExecutor

from ..._loading.resolve import Resolved
from ..._model.project import Build
from ..._runtime.loop import call
from .._box import HarnessBox
from ._kernel import Kernel
from ._sandbox import PodmanSandbox

_DEFAULT_TIMEOUT = 30
# No registry holds the default image: ms-enclave builds it, from this base and with this kernel.
_DEFAULT_IMAGE = DockerNotebookConfig().image
_DEFAULT_DOCKERFILE = "FROM python:3.12-slim\nRUN pip install ipykernel\n"


class PodmanNotebookSandbox(PodmanSandbox):
    """Stands in for `DockerNotebookSandbox`. Any image with `python3` will do.

    The kernel is a process in the sandbox, so the config's `host`, `port` and `token` have no
    effect. A cell keeps the last 10 MiB of its output.
    """

    _config_type = DockerNotebookConfig
    _kernel: Kernel

    @property
    def sandbox_type(self) -> SandboxType:
        return SandboxType.DOCKER_NOTEBOOK

    def add_tool(self, tool: Tool) -> None:
        if isinstance(tool, NotebookExecutor):
            # The stock method blocks the event loop on a websocket, and interrupts over HTTP.
            # A copy, because the caller may give the same tool to other sandboxes.
            tool = copy.copy(tool)
            tool._execute_in_kernel = self._run_cell
        super().add_tool(tool)

    def _resolve(self) -> Resolved:
        resolved = super()._resolve()
        project = resolved.project
        if not self.config.command:  # the image's own may be a gateway, open to the network
            project = project.with_default_service(idle=True)
        if self.config.image == _DEFAULT_IMAGE:
            context = str(resources.files(__package__))
            build = Build(context=context, dockerfile_inline=_DEFAULT_DOCKERFILE)
            project = project.with_default_service(image=None, build=build)
        return Resolved(resolved.config, project)

    async def _prepare(self, box: HarnessBox) -> None:
        self._kernel = Kernel(box.sandbox)
        await call(self._kernel.start())
        await super()._prepare(box)

    async def _run_cell(self, _sandbox: object, code: str, timeout: float | None) -> CommandResult:
        limit = timeout or _DEFAULT_TIMEOUT
        with self._running().watching():
            cell, timed_out = await call(self._kernel.run(code, limit))
        text = cell.output + (cell.error or "")
        if cell.value:
            text += f"\nResult: {cell.value}"
        if timed_out:
            status = ExecutionStatus.TIMEOUT
            text += f"\nExecution timed out after {limit} seconds"
        else:
            status = ExecutionStatus.ERROR if cell.error else ExecutionStatus.SUCCESS
        failed = status != ExecutionStatus.SUCCESS
        return CommandResult(
            command=code,
            status=status,
            exit_code=int(failed),
            stdout="" if failed else text,
            stderr=text if failed else "",
        )
