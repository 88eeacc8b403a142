"""Puts a sandbox's record together, from its services' meters and its gateway."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from .._errors import SandboxError
from .._model.engine import Container
from .._model.record import SandboxRecord
from .._runtime.redact import hiding, redact
from .._runtime.tasks import Tasks, finish_all
from .blame import Blame
from .meter import Meter

_CONNECTIONS_SECONDS, _MEASURING_SECONDS = 5.0, 10.0


class Recorder:
    def __init__(
        self,
        name: str,
        default: str,
        blames: Sequence[Blame],
        connections: Callable[[], Awaitable[SandboxRecord]],
    ) -> None:
        """`connections` gives a record with no services."""
        self.meters: dict[str, Meter] = {}
        self.last: SandboxRecord | None = None
        self._name, self._default = name, default
        self._blames, self._connections = blames, connections
        self._watching = Tasks()

    def meter(self, service: str, container: Container) -> Meter:
        if service not in self.meters:
            self.meters[service] = Meter(container)
        return self.meters[service]

    async def begin(self) -> None:
        await finish_all(*(meter.begin(self._watching) for meter in self.meters.values()))

    async def close(self) -> None:
        await self._watching.close()

    async def now(self) -> SandboxRecord:
        await self._measure()
        return self._with_services(await self._connections())

    async def at_last(self) -> SandboxRecord:
        """For when the sandbox's work has ended. What can no longer be measured is left out."""
        if not self.last:
            record = SandboxRecord(name=self._name)
            with contextlib.suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(_CONNECTIONS_SECONDS):
                    record = await self._connections()
            with contextlib.suppress(SandboxError, TimeoutError):
                async with asyncio.timeout(_MEASURING_SECONDS):
                    await self._measure()
            self.last = self._with_services(record)
        return self.last

    async def _measure(self) -> None:
        await finish_all(*(blame.settled() for blame in self._blames))
        await finish_all(*(meter.measure() for meter in self.meters.values()))

    def _with_services(self, record: SandboxRecord) -> SandboxRecord:
        names = sorted(self.meters, key=lambda name: (name != self._default, name))
        return replace(record, services={name: self.meters[name].record() for name in names})


def without_secrets(record: SandboxRecord, secrets: Sequence[tuple[str, str]]) -> SandboxRecord:
    """An agent can put a variable's value in a name that it looks up, which loses its case."""
    with hiding((name, value.lower()) for name, value in secrets):
        hidden = tuple(replace(each, host=redact(each.host)) for each in record.connections or ())
    return replace(record, connections=hidden) if hidden else record
