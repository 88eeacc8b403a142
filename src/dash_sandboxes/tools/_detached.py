"""A command that runs on after its call, with the tail of its output kept in two files."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterable
from typing import Any

from .._errors import SandboxError
from .._runtime.tasks import Tasks, shielded
from ._folder import Folder
from ._refusals import Refusal

# Between two updates of a file. It also slows a command that prints without end.
_PAUSE = 0.05


class Detached:
    """The host copies the output, so that the image needs no shell and the files have a cap."""

    def __init__(self, folder: Folder, limit: int) -> None:
        self._folder = folder
        self._limit = limit
        stem = f".detached-{secrets.token_hex(4)}"
        self._paths = [f"{stem}.stdout", f"{stem}.stderr"]
        self._returncode: int | None = None

    async def start(self, argv: list[str], parent: Tasks) -> None:
        try:
            for path in self._paths:
                await self._folder.write(path, b"")
            self._process = await self._folder.box.spawn(argv)
        except BaseException:
            await shielded(self._folder.discard(*self._paths))
            raise
        self._task = parent.start(self._follow())

    @property
    def running(self) -> bool:
        return not self._task.done()

    def describe(self) -> dict[str, Any]:
        return {
            "pid": self._process.pid,
            "stdout_path": self._paths[0],
            "stderr_path": self._paths[1],
            "running": self.running,
            "returncode": self._returncode,
        }

    async def _follow(self) -> None:
        # Nobody waits on this task. Whatever broke the sandbox, its next call reports.
        with contextlib.suppress(SandboxError, OSError):
            await self._process.close_stdin()
        streams = (self._process.stdout, self._process.stderr)
        await asyncio.gather(*map(self._copy, streams, self._paths), return_exceptions=True)
        with contextlib.suppress(SandboxError):
            self._returncode = await self._process.wait()

    async def _copy(self, stream: AsyncIterable[bytes], path: str) -> None:
        tail = b""
        async for chunk in stream:
            tail = (tail + chunk)[-self._limit :]
            # As valid text within the cap, so that file_get can always read it.
            text = tail.decode(errors="replace").encode()[-self._limit :].decode(errors="ignore")
            with contextlib.suppress(Refusal, OSError):  # the agent may have moved or blocked it
                await self._folder.write(path, text.encode())
            await asyncio.sleep(_PAUSE)
