"""A container that someone else started. A constructor cannot wait, so the first call attaches."""

from __future__ import annotations

import weakref
from typing import cast

from .._channel.session import GuestSession
from .._engines import Access, Container, State, Stream, podman
from .._errors import ConfigError
from .._runtime.loop import soon


class _Attached:
    """The part of `Container` that a session and `connection()` use."""

    user = "?"  # unknown, so that no named user is taken for the default one
    makes_working_dir = True

    def __init__(self, name: str, working_dir: str) -> None:
        self.name = name
        self.working_dir = working_dir
        self._container: Container | None = None

    async def _found(self) -> Container:
        self._container = self._container or await podman.attach(self.name, self.working_dir)
        return self._container

    async def open_stream(self, user: str | None) -> Stream:
        return await (await self._found()).open_stream(user)

    async def state(self) -> State:
        return await (await self._found()).state()

    async def confirm_result(self) -> None:
        await (await self._found()).confirm_result()

    async def logs(self) -> str:
        return await (await self._found()).logs()

    async def access(self, user: str | None) -> Access:
        return await (await self._found()).access(user)


def attach(owner: object, name: str, working_dir: str) -> tuple[Container, GuestSession]:
    """The session's guests end when `owner` is collected. The container is never removed."""
    if not name or not str(working_dir).startswith("/"):
        raise ConfigError("Give a running container's name or id, and an absolute working_dir.")
    container = cast(Container, _Attached(name, str(working_dir)))
    session = GuestSession(container, owns_working_dir=True)
    weakref.finalize(owner, soon, session.close).atexit = False
    return container, session
