"""The client as a `Session`."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from ..._errors import NotRunningError, UnknownUserError
from ..._model.configs import BridgeConfig
from ..._model.session import Command, ExecResult, FileInfo, Session
from ..._runtime.tasks import Tasks
from .._protocol.binding import binding_folder, binding_path, claim_binding, fill_user_id
from . import files
from .commands import RemoteCommand
from .connection import Client, understood
from .shell import Shell

T = TypeVar("T")

_WHO = """
dash_say uid "$(id -u)"; dash_say user "$(id -un 2>/dev/null)"
dash_say gid "$(id -g)"; dash_say group "$(id -gn 2>/dev/null)"
"""


class BridgeSession(Session):
    def __init__(self, client: Client, claim: contextlib.ExitStack) -> None:
        self._shell = Shell(client)
        self._claim = claim
        self._calls = Tasks()
        self._closed = False
        self._identity: dict[str, str] | None = None

    @property
    def working_dir(self) -> str:
        return self._shell.client.binding.workdir

    async def exec(self, command: Command) -> ExecResult:
        return await self._call(command.user, lambda shell: RemoteCommand(shell, command).run())

    async def read_file(self, path: str, *, user: str | None, limit: int | None) -> bytes:
        return await self._call(user, files.read_file, path, limit)

    async def write_file(
        self, path: str, data: bytes, *, user: str | None, mode: int | None = None
    ) -> None:
        await self._call(user, files.write_file, path, data, mode)

    async def stat(self, path: str, *, user: str | None) -> FileInfo:
        return await self._call(user, files.stat, path)

    async def list_dir(self, path: str, *, user: str | None) -> list[FileInfo]:
        return await self._call(user, files.list_dir, path)

    async def make_dirs(self, path: str, *, user: str | None) -> None:
        await self._call(user, files.make_dirs, path)

    async def remove(self, path: str, *, user: str | None) -> None:
        await self._call(user, files.remove, path)

    async def rename(self, path: str, new_path: str, *, user: str | None) -> None:
        await self._call(user, files.rename, path, new_path)

    async def close(self) -> None:
        self._closed = True
        with self._claim:
            await self._calls.close()

    async def _call(self, user: str | None, work: Callable[..., Awaitable[T]], *args: object) -> T:
        async def call() -> T:
            with understood():
                await self._check_user(user)
                return await work(self._shell, *args)

        if not self._closed:
            try:
                return await self._calls.start(call())
            except asyncio.CancelledError:
                caller = asyncio.current_task()
                if not self._closed or (caller and caller.cancelling()):
                    raise
        raise NotRunningError("This bridge session is closed.")

    async def _check_user(self, user: str | None) -> None:
        """The server would ignore a user, so only the one that it has fixed will do."""
        if not user:
            return
        if self._identity is None:
            self._identity = (await self._shell.step("find the user", _WHO)).said
        known = self._identity.get
        name, _, group = user.partition(":")
        if name in (known("uid"), known("user")) and group in ("", known("gid"), known("group")):
            return
        raise UnknownUserError(
            f"A bridge runs everything as {known('user') or known('uid')!r}, "
            f"so it cannot act as {user!r}.",
            remedy="Leave `user` out, or have the harness serve the container as that user.",
        )


async def open_session(
    config: BridgeConfig, metadata: Mapping[str, object] | None = None
) -> BridgeSession:
    """A session whose server has answered. It holds the binding until it is closed."""
    folder = binding_folder(config.binding_dir)
    path = binding_path(folder, fill_user_id(config.user_id, metadata or {}))
    with contextlib.ExitStack() as claim:
        client = Client(claim.enter_context(claim_binding(path)))
        await client.ping()
        return BridgeSession(client, claim.pop_all())
