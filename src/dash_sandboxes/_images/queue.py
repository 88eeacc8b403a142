"""Fetches a run's images a few at once: a waiting sample's first, and the rest while there is room.

A sample orders its images. They are fetched within the budget while it waits, and regardless of the
budget once it has a place among the sandboxes, so those are all that can pass it.
"""

import asyncio
import collections
import contextlib
import contextvars
import enum
import functools
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .._errors import SandboxError, all_in_one, host_errors
from .._model.project import Project
from .._runtime.logs import logger
from .._runtime.tasks import Tasks
from .budget import Reservation, disk_has_room
from .claim import Claim, Terms
from .progress import Tally
from .shelf import Shelf, Stored

_AT_ONCE = 4
# With those that rest between two tries. A registry that is failing gets no more.
_UNDER_WAY = 2 * _AT_ONCE
# Under a budget, this many are fetched one at a time, to learn how large the images are.
_SIZES_TO_LEARN = 3
# One place is kept for a sample that waits.
_AHEAD_AT_ONCE = _AT_ONCE - 1
_LOOKUPS_AT_ONCE = 2
# For this long a failure is given to later samples too. Then one of them tries again.
_FAILURE_SECONDS = 60.0
# Other runs give room back with no word to us.
_RECHECK_SECONDS = 2.0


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


class _Urgency(enum.IntEnum):
    STARTING = 0
    WAITING = 1
    AHEAD = 2


@dataclass(eq=False)
class _Job:
    need: Need
    # The samples that were announced and have not come yet. Until they have, it stays held.
    expected: int = 0
    served_at: float = 0.0
    orders: dict["Order", None] = field(default_factory=dict)
    task: asyncio.Task[None] | None = None
    claim: "_QueuedClaim | None" = None
    failure: BaseException | None = None
    failed_at: float = -math.inf
    has_no_room: bool = False
    # Nor will it have when the fetches that are under way have ended.
    is_stuck: bool = False
    lane: Lane | None = None
    position: int = 0

    @property
    def urgency(self) -> _Urgency:
        return min((order.urgency for order in self.orders), default=_Urgency.AHEAD)

    @property
    def is_ready(self) -> bool:
        return self.claim is not None and self.task is None


class Order:
    """The images of one sample, until its sandbox holds them itself."""

    def __init__(self, queue: "ImageQueue", jobs: list[_Job], *, is_a_samples: bool) -> None:
        self.urgency = _Urgency.WAITING
        self.failures: dict[_Job, BaseException] = {}
        self.changed = asyncio.Event()
        self._queue, self._jobs, self._is_a_samples = queue, jobs, is_a_samples

    async def wait_while_there_is_room(self) -> bool:
        """False if some image must wait for room, or for `insist`."""
        await self._until(
            lambda job: job.is_ready or (job.has_no_room and (self._is_a_samples or job.is_stuck))
        )
        return all(job.is_ready for job in self._jobs)

    async def insist(self) -> None:
        self.urgency = _Urgency.STARTING
        self._queue._advance()
        await self._until(lambda job: job.is_ready)

    def close(self) -> None:
        jobs, self._jobs = self._jobs, []
        for job in jobs:
            del job.orders[self]
            if self._is_a_samples:
                job.expected, job.served_at = job.expected - 1, time.monotonic()
            # More samples than were announced, as in a second epoch, are a sign of still more.
            if not job.orders and not (job.expected > 0 or (job.expected and job.is_ready)):
                self._queue._drop(job)
        self._queue._advance()

    async def _until(self, is_settled: Callable[[_Job], bool]) -> None:
        while not all(job in self.failures or is_settled(job) for job in self._jobs):
            if self._queue._is_closed:  # the sandbox then gets its images itself
                return
            self.changed.clear()
            await self.changed.wait()
        if self.failures:
            raise all_in_one([self.failures[job] for job in self._jobs if job in self.failures])


class _QueuedClaim(Claim):
    """Its fetches wait for their turn."""

    def __init__(self, queue: "ImageQueue", job: _Job) -> None:
        super().__init__(queue.terms)
        self.job, self._queue = job, queue
        self.added = 0
        self.is_resting = False
        self.reservation: Reservation | None = None

    async def add(self, shelf: Shelf, image: Stored) -> None:
        await super().add(shelf, image)
        self.added += image.size

    @contextlib.asynccontextmanager
    async def fetching(self, shelf: Shelf) -> AsyncIterator[None]:
        is_nested = self in self._queue._fetching  # a build gets its base images
        async with contextlib.nullcontext() if is_nested else self._queue._turn(self, shelf):
            yield

    async def rest(self, seconds: float) -> None:
        self.is_resting = True
        self._queue._advance()
        try:
            await super().rest(seconds)
            while self._queue._active >= _AT_ONCE:
                await super().rest(0.1)
        finally:
            self.is_resting = False


class ImageQueue:
    def __init__(self, terms: Terms, tally: Tally) -> None:
        self._stirred = asyncio.Event()
        self.terms = replace(terms, say=tally.say, on_release=self._stirred.set)
        self._budget = terms.budget
        self._tally = tally
        # Of the run, so that what a fetch logs goes to no sample's transcript.
        self._context = contextvars.copy_context()
        self._tasks = Tasks()
        self._jobs: dict[Hashable, _Job] = {}
        # Not begun: those that samples have ordered, and those that were announced.
        self._ordered: dict[_Job, None] = {}
        self._announced: collections.deque[_Job] = collections.deque()
        self._running: dict[_Job, None] = {}
        self._at_gate: dict[_QueuedClaim, tuple[Shelf, asyncio.Future[None]]] = {}
        self._fetching: set[_QueuedClaim] = set()
        self._gatekeeper: asyncio.Task[None] | None = None
        # A registry tells an image's size only packed, so we expect the largest so far.
        self._largest = 1
        self._fetched = 0
        self._is_closed = False

    def announce(self, needs: Iterable[Need], samples: int = 1, lane: Lane | None = None) -> None:
        """That many samples will come for these."""
        for job in self._jobs_for(needs):
            job.expected += samples
            if lane and job.lane is not lane:
                lane.announced += 1
                if job.orders and not job.lane:  # its sample was quicker than its announcement
                    lane.reached = lane.announced
                job.lane, job.position = lane, lane.announced
            self._announced.append(job)
        self._advance()

    def order(self, needs: Iterable[Need], *, is_a_samples: bool = True) -> Order:
        jobs = self._jobs_for(needs)
        order = Order(self, jobs, is_a_samples=is_a_samples)
        for job in jobs:
            job.orders[order] = None
            if job.lane and is_a_samples:
                job.lane.reached = max(job.lane.reached, job.position)
            if job.failure and time.monotonic() - job.failed_at < _FAILURE_SECONDS:
                order.failures[job] = job.failure
            elif not job.claim:
                self._ordered[job] = None
        self._advance()
        return order

    async def aclose(self) -> None:
        self._is_closed = True
        await self._tasks.close()
        for job in self._jobs.values():
            self._drop(job)
            self._tell(job)
        try:
            if self._budget:
                with host_errors("remove old images"):
                    await self._budget.trim()
        except SandboxError as error:  # the scores stand
            logger.warning("%s", error)

    def _jobs_for(self, needs: Iterable[Need]) -> list[_Job]:
        jobs = {need.key: self._jobs.setdefault(need.key, _Job(need)) for need in needs}
        for job in jobs.values():
            self._tally.expect(job.need.images)
        return list(jobs.values())

    def _drop(self, job: _Job) -> None:
        self._ordered.pop(job, None)
        if job.task:
            job.task.cancel()
        elif job.claim:
            job.claim.close()
            job.claim = None

    # Looking for images

    def _advance(self) -> None:
        self._stirred.set()
        while not self._is_closed and (job := self._next_to_look_for()):
            job.claim, job.failure, job.has_no_room = _QueuedClaim(self, job), None, False
            job.task = self._tasks.start(job.need.fetch(job.claim), self._context.copy())
            job.task.add_done_callback(functools.partial(self._ended, job))
            self._running[job] = None

    def _next_to_look_for(self) -> _Job | None:
        """Only a few at once, since a sample's own start would wait behind their processes."""
        if len(self._running) - len(self._at_gate) - len(self._fetching) >= _LOOKUPS_AT_ONCE:
            return None
        while self._ordered:
            del self._ordered[job := min(self._ordered, key=lambda each: each.urgency)]
            if not job.claim:
                return job
        if self._announced and sum(not job.orders for job in self._running) < _AHEAD_AT_ONCE:
            while self._announced:
                job = self._announced.popleft()
                is_passed_over = job.lane and job.position < job.lane.reached
                if job.expected > 0 and not (job.claim or job.failure or is_passed_over):
                    return job
        return None

    def _ended(self, job: _Job, task: asyncio.Task[None]) -> None:
        del self._running[job]
        job.task, job.has_no_room = None, False
        if task.cancelled():
            self._drop(job)
            if job.orders:  # they came after the last had left
                self._ordered[job] = None
        elif failure := task.exception():
            self._drop(job)
            # With nobody waiting it may be old news when its sample comes, which then tries itself.
            job.failure, job.failed_at = failure, time.monotonic() if job.orders else -math.inf
            for order in job.orders:
                order.failures[job] = failure
            is_raised = any(not order._is_a_samples for order in job.orders)
            self._tally.failed(job.need.images, None if is_raised else failure)
        else:
            self._tally.done(job.need.images)
        self._tell(job)
        self._advance()

    def _tell(self, job: _Job) -> None:
        for order in job.orders:
            order.changed.set()

    # Fetching those that are not there

    @contextlib.asynccontextmanager
    async def _turn(self, claim: _QueuedClaim, shelf: Shelf) -> AsyncIterator[None]:
        admitted = asyncio.get_running_loop().create_future()
        self._at_gate[claim] = shelf, admitted
        if not self._gatekeeper:
            self._gatekeeper = self._tasks.start(self._keep_gate(), self._context.copy())
        self._advance()
        try:
            await admitted
            yield
            self._largest, self._fetched = max(self._largest, claim.added), self._fetched + 1
            self._give_room_back(claim)
            if self._budget:
                await self._budget.trim()
        finally:
            self._at_gate.pop(claim, None)
            self._fetching.discard(claim)
            self._give_room_back(claim)
            self._advance()

    def _give_room_back(self, claim: _QueuedClaim) -> None:
        if claim.reservation:
            claim.reservation.release()
            claim.reservation = None

    async def _keep_gate(self) -> None:
        while True:
            self._stirred.clear()
            if not await self._admit_one():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS if self._at_gate else None):
                        await self._stirred.wait()

    async def _admit_one(self) -> bool:
        claim = min(self._at_gate, key=lambda each: each.job.urgency, default=None)
        if not claim or not self._has_place_for(claim.job.urgency):
            return False
        shelf, admitted = self._at_gate[claim]
        failure, was_idle = None, not self._fetching
        try:
            with host_errors("make room for an image"):
                if not await self._find_room(claim, shelf):
                    for each in self._at_gate:
                        each.job.has_no_room, each.job.is_stuck = True, was_idle
                        self._tell(each.job)
                    return False
        except Exception as error:  # it is that image's failure, and the gate must stay open
            failure = error
        if not self._at_gate.pop(claim, None) or admitted.done():  # it was cancelled meanwhile
            self._give_room_back(claim)
        elif failure:
            admitted.set_exception(failure)
        else:
            for each in (claim, *self._at_gate):
                each.job.has_no_room = False
            self._fetching.add(claim)
            admitted.set_result(None)
        return True

    @property
    def _active(self) -> int:
        return sum(not each.is_resting for each in self._fetching)

    def _has_place_for(self, urgency: _Urgency) -> bool:
        if urgency != _Urgency.AHEAD:
            return self._active < _AT_ONCE and len(self._fetching) < _UNDER_WAY
        # The first has the line to itself, so that the first sample starts soon.
        return len(self._fetching) < (_AHEAD_AT_ONCE if self._fetched else 1)

    async def _find_room(self, claim: _QueuedClaim, shelf: Shelf) -> bool:
        size, insists = self._largest, claim.job.urgency == _Urgency.STARTING
        if not (insists or disk_has_room(shelf, size * (len(self._fetching) + 1))):
            return False
        if not self._budget:
            return True
        if self._fetched < _SIZES_TO_LEARN and self._fetching and not insists:
            return False
        claim.reservation = await self._budget.reserve(shelf, size, regardless=False)
        for job in self._giving_way_to(claim.job.urgency):
            if not claim.reservation and not job.orders:
                self._drop(job)
                claim.reservation = await self._budget.reserve(shelf, size, regardless=False)
        if insists and not claim.reservation:
            claim.reservation = await self._budget.reserve(shelf, size, regardless=True)
        return claim.reservation is not None

    def _giving_way_to(self, urgency: _Urgency) -> list[_Job]:
        """Those that are held for a further use. One that is certain yields only to a start."""
        idle = [job for job in self._jobs.values() if job.is_ready and job.served_at]
        allowed = {_Urgency.STARTING: math.inf, _Urgency.WAITING: 0, _Urgency.AHEAD: -math.inf}
        idle.sort(key=lambda job: (job.expected > 0, job.served_at))
        return [job for job in idle if job.expected <= allowed[urgency]]
