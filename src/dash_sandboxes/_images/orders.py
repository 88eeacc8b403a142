"""What samples ask of a queue, and the work that it makes of that."""

import asyncio
import enum
import math
from collections.abc import Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any

from .._errors import all_in_one
from .._model.project import Project
from .claim import Claim


@dataclass(frozen=True)
class Need:
    """One image, or the builds of one project, which depend on each other."""

    key: Hashable
    images: tuple[Hashable, ...]
    project: Project  # of those services alone
    fetch: Callable[[Claim], Coroutine[Any, Any, None]]


@dataclass(eq=False)
class Lane:
    """One task's samples, which come in order. A retry leaves out those that have a score."""

    announced: int = 0
    reached: int = 0


class Urgency(enum.IntEnum):
    STARTING = 0
    WAITING = 1
    AHEAD = 2


@dataclass(eq=False)
class Job:
    need: Need
    # The samples that were announced and have not come yet. Until they have, it stays held.
    expected: int = 0
    served_at: float = 0.0
    lane: Lane | None = None
    position: int = 0
    orders: dict["Order", None] = field(default_factory=dict)
    task: asyncio.Task[None] | None = None
    claim: Claim | None = None
    failure: BaseException | None = None
    failed_at: float = -math.inf
    has_no_room: bool = False
    # Nor will it have when the fetches that are under way have ended.
    is_stuck: bool = False

    @property
    def urgency(self) -> Urgency:
        return min((order.urgency for order in self.orders), default=Urgency.AHEAD)

    @property
    def is_ready(self) -> bool:
        return self.claim is not None and self.task is None

    def tell(self) -> None:
        for order in self.orders:
            order.changed.set()


@dataclass(eq=False)
class Order:
    """The images of one sample, until its sandbox holds them itself. Or those of a command."""

    jobs: list[Job]
    is_a_samples: bool
    on_insist: Callable[[], None]
    on_close: Callable[["Order"], None]
    urgency: Urgency = Urgency.WAITING
    failures: dict[Job, BaseException] = field(default_factory=dict)
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    # Its queue has closed, so the sandbox must get its images itself.
    is_void: bool = False

    async def wait_while_there_is_room(self) -> bool:
        """False if some image must wait for room, or for `insist`."""
        await self._until(
            lambda job: job.is_ready or (job.has_no_room and (self.is_a_samples or job.is_stuck))
        )
        return all(job.is_ready for job in self.jobs)

    async def insist(self) -> None:
        self.urgency = Urgency.STARTING
        self.on_insist()
        await self._until(lambda job: job.is_ready)

    def close(self) -> None:
        self.on_close(self)
        self.jobs = []

    async def _until(self, is_settled: Callable[[Job], bool]) -> None:
        while not (self.is_void or all(j in self.failures or is_settled(j) for j in self.jobs)):
            self.changed.clear()
            await self.changed.wait()
        if self.failures:
            raise all_in_one([self.failures[job] for job in self.jobs if job in self.failures])
