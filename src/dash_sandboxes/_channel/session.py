"""A `Session` served by our guest."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Iterator, Sequence

from .._engines import Container
from .._errors import StartupError
from .._model.session import Command, Completed
from .calls import NO_RESPONSE_SECONDS, Calls
from .commands import Spawned, run_command
from .files import Files
from .tunnels import Tunnel, Tunnels


class GuestSession(Files):
    def __init__(
        self,
        container: Container,
        *,
        reopen: bool = True,
        tunnels: Sequence[Tunnel] = (),
        owns_working_dir: bool = False,
    ) -> None:
        """With `owns_working_dir`, one that we have to make goes to the container's user."""
        super().__init__(Calls(container, reopen=reopen))
        self._container = container
        self._tunnels = Tunnels(tunnels)
        self._lacks_working_dir = container.makes_working_dir
        self._owns_working_dir = owns_working_dir

    @property
    def working_dir(self) -> str:
        return self._container.working_dir

    @property
    def container_died(self) -> bool:
        return self._calls.guests.container_died

    async def ready(self) -> None:
        """Start the default guest, make the working directory and open the tunnels."""
        guest = await self._calls.guests.get(None)
        if self._lacks_working_dir and guest.hello:
            await self._make_working_dir(guest.hello.uid, guest.hello.gid)
            self._lacks_working_dir = False
        if self._tunnels.need_opening:
            await self._tunnels.open(await self._calls.guests.get(None))

    async def exec(self, command: Command) -> Completed:
        await self._stay_ready()
        try:
            completed = await run_command(self._calls, command)
        except TimeoutError:
            self._tunnels.raise_if_down()
            raise
        self._tunnels.raise_if_down()
        return completed

    async def spawn(self, command: Command) -> Spawned:
        await self._stay_ready()
        process = Spawned(self._calls, command)
        await process.started()
        return process

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """While we freeze the container, and until it has caught up, its silence is no fault."""
        guests = self._calls.guests

        def resume() -> None:
            guests.pauses -= 1

        guests.pauses += 1
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(NO_RESPONSE_SECONDS, resume)

    async def close(self) -> None:
        await self._calls.guests.close()

    async def _stay_ready(self) -> None:
        if self._lacks_working_dir or self._tunnels.need_opening:
            await self.ready()

    async def _make_working_dir(self, uid: int, gid: int) -> None:
        if uid:  # a guest for root costs a process of the engine's, so look first
            with contextlib.suppress(OSError):
                if (await self.stat(self.working_dir, user=None)).is_dir:
                    return
        owner = (uid, gid) if uid and self._owns_working_dir else (-1, -1)
        try:
            await self.make_dirs(self.working_dir, user="0" if uid else None, owner=owner)
        except OSError as error:
            raise StartupError(
                f"Cannot make the working directory {self.working_dir}: {error.strerror}.",
                remedy="Choose a working_dir that the image has, or add it to the image.",
            ) from error
