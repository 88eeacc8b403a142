"""Lets fetches begin: a few at once, the most urgent first, and only while there is room.

One for a sample that has a place among the sandboxes needs no room, so only those pass the budget.
"""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Iterator

from .._errors import host_errors
from .._runtime.tasks import Tasks
from .budget import Budget, Reservation, disk_has_room
from .claim import Claim, Terms
from .orders import Job, Urgency
from .shelf import Shelf, Stored

_AT_ONCE = 4
# One place is kept for a sample that waits.
AHEAD_AT_ONCE = _AT_ONCE - 1
# With those that rest between two tries. A registry that is failing gets no more.
_UNDER_WAY = 2 * _AT_ONCE
# Under a budget, this many are fetched one at a time, to learn how large the images are.
_SIZES_TO_LEARN = 3
# Other runs give room back with no word to us.
_RECHECK_SECONDS = 2.0


class GatedClaim(Claim):
    def __init__(self, terms: Terms, gate: "Gate", job: Job) -> None:
        super().__init__(terms)
        self.job, self._gate = job, gate
        self.added = 0
        self.is_resting = False
        self.reservation: Reservation | None = None

    async def add(self, shelf: Shelf, image: Stored) -> None:
        await super().add(shelf, image)
        self.added += image.size

    def fetching(self, shelf: Shelf) -> contextlib.AbstractAsyncContextManager[None]:
        return self._gate.turn(self, shelf)

    async def rest(self, seconds: float) -> None:
        self.is_resting = True
        self._gate.stir()
        try:
            await super().rest(seconds)
            while self._gate.active >= _AT_ONCE:
                await super().rest(0.1)
        finally:
            self.is_resting = False

    def give_room_back(self) -> None:
        if self.reservation:
            self.reservation.release()
            self.reservation = None


class Gate:
    def __init__(
        self,
        tasks: Tasks,
        budget: Budget | None,
        give_way: Callable[[Urgency], Iterator[None]],
        on_change: Callable[[], None],
    ) -> None:
        """Each step of `give_way` lets go of one image that is held for later."""
        self._budget, self._give_way, self._on_change = budget, give_way, on_change
        self._tasks = tasks
        self._keeper: asyncio.Task[None] | None = None
        self._stirred = asyncio.Event()
        self._waiting: dict[GatedClaim, tuple[Shelf, asyncio.Future[None]]] = {}
        self._fetching: set[GatedClaim] = set()
        # A registry tells an image's size only packed, so we expect the largest so far.
        self._largest = 1
        self._fetched = 0

    def __len__(self) -> int:
        return len(self._waiting) + len(self._fetching)

    @property
    def active(self) -> int:
        return sum(not each.is_resting for each in self._fetching)

    def stir(self) -> None:
        self._stirred.set()

    @contextlib.asynccontextmanager
    async def turn(self, claim: GatedClaim, shelf: Shelf) -> AsyncIterator[None]:
        if claim in self._fetching:  # a build gets its base images
            yield
            return
        admitted = asyncio.get_running_loop().create_future()
        self._waiting[claim] = shelf, admitted
        if not self._keeper or self._keeper.done():
            self._keeper = self._tasks.start(self._keep())
        self._on_change()
        try:
            await admitted
            yield
            self._largest, self._fetched = max(self._largest, claim.added), self._fetched + 1
            claim.give_room_back()
            if self._budget:
                await self._budget.trim()
        finally:
            self._waiting.pop(claim, None)
            self._fetching.discard(claim)
            claim.give_room_back()
            self._on_change()

    async def _keep(self) -> None:
        while self._waiting:
            self._stirred.clear()
            if not await self._admit_one():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RECHECK_SECONDS):
                        await self._stirred.wait()

    async def _admit_one(self) -> bool:
        claim = min(self._waiting, key=lambda each: each.job.urgency, default=None)
        if not claim or not self._has_place_for(claim.job.urgency):
            return False
        shelf, admitted = self._waiting[claim]
        failure, was_idle = None, not self._fetching
        try:
            with host_errors("make room for an image"):
                if not await self._find_room(claim, shelf):
                    for each in self._waiting:
                        each.job.has_no_room, each.job.is_stuck = True, was_idle
                        each.job.tell()
                    return False
        except Exception as error:  # it is that image's failure, and the gate must stay open
            failure = error
        if not self._waiting.pop(claim, None) or admitted.done():  # it was cancelled meanwhile
            claim.give_room_back()
        elif failure:
            admitted.set_exception(failure)
        else:
            for each in (claim, *self._waiting):
                each.job.has_no_room = False
            self._fetching.add(claim)
            admitted.set_result(None)
        return True

    def _has_place_for(self, urgency: Urgency) -> bool:
        if urgency != Urgency.AHEAD:
            return self.active < _AT_ONCE and len(self._fetching) < _UNDER_WAY
        # The first has the line to itself, so that the first sample starts soon.
        return len(self._fetching) < (AHEAD_AT_ONCE if self._fetched else 1)

    async def _find_room(self, claim: GatedClaim, shelf: Shelf) -> bool:
        size, insists = self._largest, claim.job.urgency == Urgency.STARTING
        if not (insists or disk_has_room(shelf, size * (len(self._fetching) + 1))):
            return False
        if not self._budget:
            return True
        if self._fetched < _SIZES_TO_LEARN and self._fetching and not insists:
            return False
        for _ in itertools.chain([None], self._give_way(claim.job.urgency)):
            claim.reservation = await self._budget.reserve(shelf, size, regardless=False)
            if claim.reservation:
                return True
        if insists:
            claim.reservation = await self._budget.reserve(shelf, size, regardless=True)
        return insists
