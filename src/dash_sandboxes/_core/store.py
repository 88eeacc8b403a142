"""Finds out who has filled the disk that sandboxes share, at the moment that it is full."""

import asyncio
import collections
import errno
import itertools
import math
from dataclasses import dataclass, field
from typing import Protocol

from .._channel.judge import Ending
from .._model.evidence import Amount, Machine, Room
from .._runtime.once import Once, per_process
from .._runtime.tasks import finish_all
from . import verdicts
from .verdicts import Filler

_NO_SPACE, _NO_QUOTA = b"o space left on device", b"uota exceeded"
_SAME_FILL_SECONDS = 10.0
_PAUSES_FOR_FREEING = (0.0, 0.1, 0.4, 1.5)


class Measurer(Protocol):
    """The session of one of a sandbox's services."""

    async def written(self) -> Amount: ...

    async def room(self) -> Room | None: ...

    async def is_over_quota(self) -> bool: ...


@dataclass
class _Store:
    """Its users are this process's live sandboxes, each with the room that it first found."""

    users: dict["StoreUse", Amount] = field(default_factory=dict)
    last_full_at: float = -math.inf
    filler: "StoreUse | None" = None
    # When the last inquiry began, if no call has found room since.
    still_full_since: float = -math.inf
    # What a call has found, until an inquiry has said who did it.
    unexplained: Room | None = None
    inquiries: Once[None] = field(default_factory=lambda: Once(remember=False))

    @property
    def free_at_first(self) -> Amount:
        return Amount(*map(max, zip(Amount(0, 0), *self.users.values(), strict=True)))


_stores = per_process(lambda: collections.defaultdict[tuple[Machine, int], _Store](_Store))


class StoreUse:
    """One sandbox's share in it."""

    def __init__(self) -> None:
        self.services: list[Measurer] = []
        self._store = _Store()

    def join(self, machine: Machine, room: Room) -> None:
        """A disk is known by its size, since a container sees nothing else of it."""
        if self not in self._store.users:
            self._store = _stores()[machine, room.size.kib]
            self._store.users[self] = room.free

    def leave(self) -> None:
        self._store.users.pop(self, None)

    def filler_since(self, moment: float) -> Filler:
        """By what is known already, for a sandbox in which nothing can be measured now."""
        if self._store.last_full_at < moment:
            return None
        return "sandbox" if self._store.filler is self else "host"

    async def filler_during(self, ending: Ending) -> Filler:
        """A command can lose a write and still succeed, so a full store spoils any result."""
        room, store = ending.room, self._store
        is_short = room is not None and verdicts.is_short(room)
        if room and is_short and verdicts.is_full(room):
            store.last_full_at, store.unexplained = asyncio.get_running_loop().time(), room
        elif room:
            store.still_full_since = -math.inf
        if (full := store.unexplained) and ending.began <= store.last_full_at:
            await store.inquiries.get(None, lambda: self._find_filler(full))
        if (filler := self.filler_since(ending.began)) or not room:
            return filler
        # Programs, and our own write, give back what they took when they fail.
        if is_short and (ending.errno == errno.ENOSPC or _NO_SPACE in ending.last_output):
            return "sandbox" if await self._has_filled(room) else "host"
        if ending.errno == errno.EDQUOT or (
            _NO_QUOTA in ending.last_output and await self.services[0].is_over_quota()
        ):
            return "sandbox" if verdicts.has_used_quota(await self._written()) else "host"
        return None

    async def _find_filler(self, room: Room) -> None:
        """All at once, since the one that did it may be about to tidy up."""
        store, now = self._store, asyncio.get_running_loop().time()
        last, is_same_fill = store.filler, now - store.still_full_since < _SAME_FILL_SECONDS
        store.still_full_since = now
        if not (last and await last._has_filled(room)):
            users = list(store.users)
            found = await finish_all(*(user._has_filled(room) for user in users))
            if not any(found) and last and is_same_fill and await last._room_comes_back():
                store.still_full_since = -math.inf
            else:
                store.filler = next(itertools.compress(users, found), None)
        store.unexplained = None

    async def _room_comes_back(self) -> bool:
        """Files that have just been deleted cannot be measured, and are freed a moment later."""
        for pause in _PAUSES_FOR_FREEING:
            await asyncio.sleep(pause)
            if not (room := await self._room()):
                return False
            if not verdicts.is_short(room):
                return True
        return False

    async def _room(self) -> Room | None:
        for service in self.services:
            if room := await service.room():
                return room
        return None

    async def _has_filled(self, room: Room) -> bool:
        return verdicts.has_filled(await self._written(), room, self._store.free_at_first)

    async def _written(self) -> Amount:
        amounts = [await service.written() for service in self.services]
        return Amount(*map(sum, zip(Amount(0, 0), *amounts, strict=True)))
