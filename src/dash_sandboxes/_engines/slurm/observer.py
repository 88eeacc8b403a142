"""What a node sees of a container, asked for from the eval."""

from collections.abc import Awaitable, Callable
from typing import Any

from ..._model.evidence import Usage
from ..._model.record import Change


class JobObserver:
    def __init__(self, call: Callable[..., Awaitable[Any]], service: str) -> None:
        self._call, self._service = call, service

    async def _ask(self, what: str, **arguments: object) -> Any:
        return await self._call("observe", name=self._service, what=what, **arguments)

    async def usage(self) -> Usage:
        return Usage(*await self._ask("usage"))

    async def disk_bytes(self) -> int | None:
        size: int | None = await self._ask("disk_bytes")
        return size

    async def disk_past(self, limit: int, *, wait: bool) -> int | None:
        size: int | None = await self._ask("disk_past", limit=limit, wait=wait)
        return size

    async def changes(self) -> list[Change]:
        return [Change(**each) for each in await self._ask("changes")]
