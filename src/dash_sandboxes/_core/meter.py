"""Keeps one service's part of the record, warns of kills for memory, and holds it to its `disk`."""

import asyncio
import contextlib

from .._errors import SandboxError, SandboxLostError, StartupError
from .._model.engine import Container, ContainerState
from .._model.evidence import Usage
from .._model.record import Limit, ServiceRecord
from .._model.units import size_text
from .._runtime.logs import logger, not_enforced
from .._runtime.tasks import Tasks, shielded

# A process in the background may be killed while no call runs.
_WATCH_SECONDS = 2.0
_MOST_WARNINGS = 10


class Meter:
    def __init__(self, container: Container) -> None:
        self.container, self._observer = container, container.observer
        self._service, self._limits = container.spec.service.name, container.spec.service.limits
        self.image, self.image_digest = container.spec.service.image, container.spec.image.digest
        self._usage = Usage()
        self._warnings = 0
        self._died_of_memory = False
        self._disk_bytes: int | None = None
        self._disk_limit: int | None = None  # once it is in force
        self._stopped_at: int | None = None

    async def begin(self, tasks: Tasks) -> None:
        """Once the sandbox has started: what was written until then is not the agent's doing."""
        if self._observer and self._limits.memory:
            tasks.start(self._watch_memory())
        if not (limit := self._limits.disk):
            return
        size = await self._observer.disk_bytes() if self._observer else None
        if size is None:
            not_enforced(
                "`disk` and `storage_opt.size` are not enforced: the sandbox's files cannot be "
                "measured. That needs GNU du, and for Podman a local overlay or vfs store."
            )
        elif size > limit:
            raise StartupError(
                f"Service {self._service!r} has written {size_text(size)} as it started, which is "
                f"more than its disk limit of {size_text(limit)}.",
                service=self._service,
                remedy="Raise `disk`, or the service's `storage_opt.size`.",
            )
        else:
            self._disk_limit = limit
            tasks.start(self._watch_disk())

    async def _watch_memory(self) -> None:
        with contextlib.suppress(SandboxError):  # the next call tells of it
            await self.look()
            while self._usage.oom_kills is not None:
                await asyncio.sleep(_WATCH_SECONDS)
                await self.look()

    async def _watch_disk(self) -> None:
        """The limit ends with the run, even for a sandbox that is kept."""
        with contextlib.suppress(SandboxError):
            await self.check_disk(wait=True)

    async def look(self) -> None:
        if not self._observer:
            return
        now = await self._observer.usage()
        kills, self._usage = (now.oom_kills or 0) - (self._usage.oom_kills or 0), now
        if kills > 0 and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            limit = self._limits.memory
            logger.warning(
                "Service %r of %s ran out of memory (%s), and the kernel killed %s.",
                self._service,
                self.container.name,
                f"limit {size_text(limit)}" if limit else "it has no limit, so the host did",
                "a process" if kills == 1 else f"{kills} processes",
            )

    def note(self, state: ContainerState) -> None:
        """A cgroup may go with its container before its last figures have been read."""
        self._died_of_memory |= not state.running and bool(state.exhausted)

    async def check_disk(self, *, wait: bool = False) -> None:
        """Stop the container if it has passed its limit. With `wait`, as soon as it does."""
        if self._observer and self._disk_limit and self._stopped_at is None:
            size = await self._observer.disk_past(self._disk_limit, wait=wait)
            if size is not None and self._stopped_at is None:
                self._stopped_at = size
                logger.warning("%s: %s", self.container.name, self.why_stopped)
                await shielded(self._stop())

    async def _stop(self) -> None:
        with contextlib.suppress(SandboxError):
            await self.look()
        try:
            await self.container.kill()
        except SandboxError as error:
            logger.warning("Could not stop %s: %s", self.container.name, error.problem)

    @property
    def why_stopped(self) -> SandboxLostError | None:
        if self._stopped_at is None:
            return None
        return SandboxLostError(
            f"The sandbox was stopped, because it wrote {size_text(self._stopped_at)} and its disk "
            f"limit is {size_text(self._disk_limit or 0)}."
        )

    async def measure(self) -> None:
        size = None
        try:
            await self.look()
            size = await self._observer.disk_bytes() if self._observer else None
        finally:
            self._disk_bytes = size

    def record(self) -> ServiceRecord:
        """As of the last `measure`."""
        peak, cpu_seconds, kills, pids_refused = self._usage
        memory_limit = self._limits.memory
        if self._died_of_memory:
            peak, kills = memory_limit or peak, kills or 1
        disk_bytes = self._disk_bytes
        if self._stopped_at:  # files that had no name went with it
            disk_bytes = max(disk_bytes or 0, self._stopped_at)
        met: dict[Limit, object] = {
            "memory": kills and memory_limit,
            "disk": self._stopped_at,
            "pids": pids_refused and (self._limits.pids or 0) > 0,
        }
        return ServiceRecord(
            image=self.image,
            image_digest=self.image_digest or None,
            peak_memory_bytes=peak,
            cpu_seconds=None if cpu_seconds is None else round(cpu_seconds, 3),
            oom_kills=kills,
            disk_bytes=disk_bytes,
            memory_limit_bytes=None if kills is None else memory_limit,
            disk_limit_bytes=self._disk_limit,
            limits_met=tuple(limit for limit, was_met in met.items() if was_met),
        )
