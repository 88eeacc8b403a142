"""The host's side of the notebook kernel: one process, reached through its stdin and stdout."""

import asyncio
import contextlib
import json
import signal
from importlib import resources

import pydantic

from ..._errors import OutputLimitError, SandboxLostError, StartupError
from ..._library import Process, Sandbox
from ..._runtime.tasks import Tasks, shielded

# Unbuffered, so that a cell's output and its children's keep their order.
_ENVIRONMENT = {"PYTHONIOENCODING": "utf-8:backslashreplace", "PYTHONUNBUFFERED": "1"}
_START_TIMEOUT = 120.0
_INTERRUPTS = 5
_INTERRUPT_PAUSE = 2.0
_STATE_LOST = "The next cell runs in a new kernel, without this one's variables."


class Cell(pydantic.BaseModel):
    """What running a cell gave."""

    output: str = ""
    value: str | None = None
    error: str | None = None


class Kernel:
    """Runs cells one at a time. Its coroutines belong on the private loop."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._process: Process | None = None
        self._turn = asyncio.Lock()

    async def start(self) -> None:
        if reason := await self._launch():
            raise StartupError(
                f"The notebook's kernel did not start: {reason}",
                remedy="The image needs python3 on its PATH.",
            )

    async def run(self, code: str, timeout: float) -> tuple[Cell, bool]:
        """Give the cell's outcome, and whether it timed out."""
        async with self._turn, Tasks() as tasks:
            # It started once, so a failure now comes of what earlier cells did to the sandbox.
            if self._process is None and (reason := await self._launch()):
                return Cell(error=f"The kernel did not restart: {reason}"), False
            reply = tasks.start(self._exchange(code))
            try:
                await asyncio.wait([reply], timeout=timeout)
            finally:  # also when the caller is cancelled
                if timed_out := not reply.done():
                    await shielded(self._interrupt(reply))
            if reply.cancelled():
                return Cell(error=f"The cell ignored an interrupt. {_STATE_LOST}"), True
            return reply.result(), timed_out

    async def _launch(self) -> str | None:
        """Start the process, or say why it would not."""
        program = resources.files(__package__).joinpath("_kernel_program.py").read_text("utf-8")
        try:
            self._process = await self._sandbox.spawn(["python3", "-c", program], env=_ENVIRONMENT)
            async with asyncio.timeout(_START_TIMEOUT):
                if await self._process.stdout.readline():
                    return None
                reason = (await self._process.stderr.read()).decode(errors="replace").strip()
        except (OSError, SandboxLostError) as error:
            reason = str(error) or "it timed out"
        except asyncio.CancelledError:
            await shielded(self._discard())
            raise
        await self._discard()
        return reason or "it exited"

    async def _exchange(self, code: str) -> Cell:
        assert self._process
        try:
            await self._process.write(json.dumps(code).encode() + b"\n")
            return Cell.model_validate_json(await self._process.stdout.readline())
        except (BrokenPipeError, OutputLimitError, SandboxLostError, ValueError):
            await self._discard()
            return Cell(error=f"The kernel died. {_STATE_LOST}")

    async def _interrupt(self, reply: asyncio.Task[Cell]) -> None:
        # More than one, because the first is lost if the kernel has yet to read the cell.
        for _ in range(_INTERRUPTS):
            if not reply.done():
                await self._signal(signal.SIGINT)
                await asyncio.wait([reply], timeout=_INTERRUPT_PAUSE)
        if reply.cancel():
            await asyncio.wait([reply])
            await self._discard()

    async def _discard(self) -> None:
        await self._signal(signal.SIGKILL)
        self._process = None

    async def _signal(self, number: signal.Signals) -> None:
        if self._process:
            with contextlib.suppress(SandboxLostError):
                await self._process.kill(number)
