"""A run's images: those that samples wait for first, and then those of the samples to come."""

import asyncio
import collections
import contextvars
import functools
import math
import time
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from .._errors import SandboxError, host_errors
from .._runtime.logs import logger
from .._runtime.tasks import Tasks
from .claim import Terms
from .gate import AHEAD_AT_ONCE, Gate, GatedClaim
from .orders import Job, Lane, Need, Order, Urgency
from .progress import Tally

# A sample's own start would wait behind the processes of more.
_LOOKUPS_AT_ONCE = 2
# For this long a failure is given to later samples too. Then one of them tries again.
_FAILURE_SECONDS = 60.0


class ImageQueue:
    def __init__(self, terms: Terms, tally: Tally) -> None:
        self._budget, self._tally = terms.budget, tally
        self._tasks = Tasks()
        self._gate = Gate(self._tasks, self._budget, self._give_way, self._advance)
        self.terms = replace(terms, say=tally.say, on_release=self._gate.stir)
        # Of the run, so that what a fetch logs goes to no sample's transcript.
        self._context = contextvars.copy_context()
        self._jobs: dict[Hashable, Job] = {}
        # Not begun: those that samples have ordered, and those that were announced.
        self._ordered: dict[Job, None] = {}
        self._announced: collections.deque[Job] = collections.deque()
        self._running: set[Job] = set()
        self._is_closed = False

    def announce(self, needs: Iterable[Need], samples: int = 1, lane: Lane | None = None) -> None:
        """That many samples will come for these. Later epochs and retries are not announced."""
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
        order = Order(jobs, is_a_samples, self._advance, self._closed, is_void=self._is_closed)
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
            for order in job.orders:
                order.is_void = True
            job.tell()
        try:
            if self._budget:
                with host_errors("remove old images"):
                    await self._budget.trim()
        except SandboxError as error:  # the scores stand
            logger.warning("%s", error)

    def _jobs_for(self, needs: Iterable[Need]) -> list[Job]:
        jobs = {need.key: self._jobs.setdefault(need.key, Job(need)) for need in needs}
        for job in jobs.values():
            self._tally.expect(job.need.images)
        return list(jobs.values())

    def _closed(self, order: Order) -> None:
        for job in order.jobs:
            del job.orders[order]
            if order.is_a_samples:
                job.expected, job.served_at = job.expected - 1, time.monotonic()
            # More samples than were announced, as in a second epoch, are a sign of still more.
            if not job.orders and not (job.expected > 0 or (job.expected and job.is_ready)):
                self._drop(job)
        self._advance()

    def _drop(self, job: Job) -> None:
        self._ordered.pop(job, None)
        if job.task:
            job.task.cancel()
        elif job.claim:
            job.claim.close()
            job.claim = None

    def _give_way(self, urgency: Urgency) -> Iterator[None]:
        """Of those that are held for a further use. One that is certain yields only to a start."""
        most = {Urgency.STARTING: math.inf, Urgency.WAITING: 0, Urgency.AHEAD: -math.inf}[urgency]
        held = [job for job in self._jobs.values() if job.served_at and job.expected <= most]
        for job in sorted(held, key=lambda job: (job.expected > 0, job.served_at)):
            if job.is_ready and not job.orders:
                self._drop(job)
                yield

    def _advance(self) -> None:
        self._gate.stir()
        while not self._is_closed and (job := self._next_to_look_for()):
            job.claim = GatedClaim(self.terms, self._gate, job)
            job.failure, job.has_no_room = None, False
            job.task = self._tasks.start(job.need.fetch(job.claim), self._context.copy())
            job.task.add_done_callback(functools.partial(self._ended, job))
            self._running.add(job)

    def _next_to_look_for(self) -> Job | None:
        if len(self._running) - len(self._gate) >= _LOOKUPS_AT_ONCE:
            return None
        while self._ordered:
            del self._ordered[job := min(self._ordered, key=lambda each: each.urgency)]
            if not job.claim:
                return job
        if self._announced and sum(not job.orders for job in self._running) < AHEAD_AT_ONCE:
            while self._announced:
                job = self._announced.popleft()
                is_passed_over = job.lane and job.position < job.lane.reached
                if job.expected > 0 and not (job.claim or job.failure or is_passed_over):
                    return job
        return None

    def _ended(self, job: Job, task: asyncio.Task[None]) -> None:
        self._running.remove(job)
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
            is_raised = any(not order.is_a_samples for order in job.orders)
            self._tally.failed(job.need.images, None if is_raised else failure)
        else:
            self._tally.done(job.need.images)
        job.tell()
        self._advance()
