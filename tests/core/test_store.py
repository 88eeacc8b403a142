"""Who has filled the store, in orders of events that cannot be staged, and under a quota."""

import asyncio
import errno
from dataclasses import dataclass

import pytest

from dash_sandboxes._channel.judge import Ending
from dash_sandboxes._core.store import StoreUse
from dash_sandboxes._model.evidence import Amount, Machine, Room

GIB = 1 << 20
SIZE = Amount(100 * GIB, 0)
EMPTY, FULL = Room(SIZE, SIZE), Room(Amount(0, 0), SIZE)
OVER_QUOTA = b"cp: Disk quota exceeded"


@dataclass
class Service:
    kib: int = 0
    rooms: tuple[Room, ...] = (FULL,)  # the last one stays
    has_no_quota_left: bool = False

    async def written(self):
        return Amount(self.kib, 1)

    async def room(self):
        now, self.rooms = self.rooms[0], self.rooms[1:] or self.rooms
        return now

    async def is_over_quota(self):
        return self.has_no_quota_left


@pytest.fixture
def sandbox(request):
    def add(service):
        use = StoreUse()
        use.services.append(service)
        use.join(Machine("x86_64", request.node.name), EMPTY)
        request.addfinalizer(use.leave)
        return use

    return add


async def after_a_call(use, room, errno=None, last_output=b"", began=None):
    traits = {"is_command": True, "may_write": True, "failed": True, "signalled": False}
    began = began or asyncio.get_running_loop().time()
    return await use.filler_during(
        Ending(began, room, errno=errno, last_output=last_output, **traits)
    )


@pytest.mark.parametrize(
    ("had_room_between", "rooms_afterwards", "filler"),
    [
        (False, (EMPTY,), "sandbox"),
        (False, (FULL, FULL, EMPTY), "sandbox"),
        (False, (FULL,), "host"),
        (True, (EMPTY,), "host"),
    ],
)
async def test_a_filler_whose_files_go_just_before_we_measure(
    sandbox, had_room_between, rooms_afterwards, filler
):
    use = sandbox(service := Service(kib=SIZE.kib))
    assert await after_a_call(use, FULL) == "sandbox"
    if had_room_between:
        assert await after_a_call(use, EMPTY) is None
    service.kib, service.rooms = 0, rooms_afterwards
    assert await after_a_call(use, FULL) == filler


async def test_a_neighbour_of_such_a_filler_gets_no_score(sandbox):
    filler, neighbour = sandbox(service := Service(kib=SIZE.kib)), sandbox(Service())
    assert await after_a_call(filler, FULL) == "sandbox"
    service.kib, service.rooms = 0, (EMPTY,)
    assert await after_a_call(neighbour, FULL) == "host"


async def test_calls_that_end_with_room_wait_for_the_inquiry(sandbox):
    filler = sandbox(service := Service(kib=SIZE.kib))
    finder, neighbour = sandbox(Service()), sandbox(Service())
    assert await after_a_call(filler, FULL) == "sandbox"
    service.kib, service.rooms = 0, (FULL, EMPTY)
    began = asyncio.get_running_loop().time()
    finding = asyncio.create_task(after_a_call(finder, FULL))
    await asyncio.sleep(0.01)
    others = [after_a_call(use, EMPTY, began=began) for use in (neighbour, filler)]
    assert await asyncio.gather(finding, *others) == ["host", "host", "sandbox"]


async def test_a_fill_long_after_a_sandboxs_own_is_not_taken_for_it(sandbox, monkeypatch):
    monkeypatch.setattr("dash_sandboxes._core.store._SAME_FILL_SECONDS", 0)
    use = sandbox(service := Service(kib=SIZE.kib))
    assert await after_a_call(use, FULL) == "sandbox"
    service.kib, service.rooms = 0, (EMPTY,)
    assert await after_a_call(use, FULL) == "host"


@pytest.mark.parametrize(
    ("service", "ending", "filler"),
    [
        (Service(kib=10), {"errno": errno.EDQUOT}, "host"),
        (Service(kib=2 * GIB), {"errno": errno.EDQUOT}, "sandbox"),
        (Service(kib=10, has_no_quota_left=True), {"last_output": OVER_QUOTA}, "host"),
        (Service(kib=2 * GIB, has_no_quota_left=True), {"last_output": OVER_QUOTA}, "sandbox"),
        (Service(kib=10), {"last_output": OVER_QUOTA}, None),
    ],
)
async def test_a_quota_shows_only_in_errors(sandbox, service, ending, filler):
    assert await after_a_call(sandbox(service), EMPTY, **ending) == filler
