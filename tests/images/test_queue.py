"""The queue's order and the budget's sums, on a shelf that holds only numbers."""

import asyncio
import contextlib
import json
import random

import pytest

from dash_sandboxes import ImageError
from dash_sandboxes._images.budget import VARIABLE
from dash_sandboxes._images.claim import Claim, Terms
from dash_sandboxes._images.orders import Lane, Need
from dash_sandboxes._images.progress import Tally
from dash_sandboxes._images.queue import ImageQueue
from dash_sandboxes._images.retrying import patiently
from dash_sandboxes._images.shelf import Stored
from dash_sandboxes._images.stock import Stock
from dash_sandboxes._model.project import Project
from tests import support

SIZE = 100


class Shelf:
    name, disk = "numbers", None

    def __init__(self, folder):
        self.notes_folder = folder
        self.images, self.pulls, self.lines = set(), [], []
        self.under_way, self.most_under_way, self.most_stored = set(), 0, 0
        self.during_pull = lambda name, claim: asyncio.sleep(0)

    def present(self, noted):
        return [each for each in noted if each.key in self.images]

    async def is_ours(self, image):
        return True

    async def in_use(self):
        return set()

    async def remove(self, image):
        self.images.remove(image.key)

    async def all(self):
        return [self]

    def queue(self):
        return contextlib.aclosing(ImageQueue(Terms(self.all), Tally(self.lines.append)))

    def need(self, name):
        async def fetch(claim):
            await claim.hold(self, name)
            if name in self.images:
                return
            async with claim.fetching(self):
                self.pulls.append(name)
                self.under_way.add(name)
                self.most_under_way = max(self.most_under_way, len(self.under_way))
                try:
                    await self.during_pull(name, claim)
                finally:
                    self.under_way.remove(name)
                self.images.add(name)
                self.most_stored = max(self.most_stored, len(self.images))
                await claim.add(self, Stored(key=name, origin="pulled", parts={name: SIZE}))

        return [Need(name, (name,), Project(services={}), fetch)]

    async def sample(self, queue, name, places, seconds=0.0):
        with contextlib.closing(queue.order(self.need(name))) as order:
            await order.wait_while_there_is_room()
            async with places:
                await order.insist()
                with contextlib.closing(Claim(queue.terms)) as claim:
                    await claim.hold(self, name)
                    order.close()
                    await asyncio.sleep(seconds)
                    assert name in self.images


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


async def settle():
    await asyncio.sleep(0.05)


@pytest.mark.fuzz
@pytest.mark.parametrize("seed", range(support.fuzz_rounds(6)))
async def test_any_run_keeps_to_its_budget_and_pulls_each_image_once(shelf, seed, monkeypatch):
    draws = random.Random(seed + support.FUZZ_SEED)
    budget, at_once = draws.choice([0, 1, 3, 8]), draws.randint(1, 4)
    monkeypatch.setenv(VARIABLE, str(budget * SIZE))
    shelf.during_pull = lambda name, claim: asyncio.sleep(draws.random() / 300)
    names = [f"image{number}" for number in range(25)]
    places, samples = asyncio.Semaphore(at_once), asyncio.Semaphore(draws.choice([1, 5, 25]))

    async def sample(queue, name):
        async with samples:
            await shelf.sample(queue, name, places, draws.random() / 300)

    async with shelf.queue() as queue:
        lane = Lane()
        for name in names:
            queue.announce(shelf.need(name), 1, lane)
        await asyncio.gather(*(sample(queue, name) for name in names))
    assert sorted(shelf.pulls) == sorted(names)
    assert shelf.most_stored <= budget + at_once
    assert shelf.most_under_way <= 4
    assert len(shelf.images) == budget


async def test_a_waiting_sample_goes_first_and_those_it_passed_are_not_fetched_ahead(shelf):
    may_end = asyncio.Event()
    shelf.during_pull = lambda name, claim: asyncio.sleep(0) if name == "i15" else may_end.wait()
    async with shelf.queue() as queue:
        lane = Lane()
        for number in range(20):
            queue.announce(shelf.need(f"i{number}"), 1, lane)
        await settle()
        await shelf.sample(queue, "i15", asyncio.Semaphore())
        assert shelf.pulls[:2] == ["i0", "i15"]
        may_end.set()
        await settle()
    assert set(shelf.pulls) == {f"i{number}" for number in (0, 1, 2, *range(15, 20))}


async def test_a_registry_that_is_down_gets_no_crowd_when_it_is_back(shelf, monkeypatch):
    monkeypatch.setattr("dash_sandboxes._images.retrying._PAUSES", (0.02, 0.02))
    tried, pulling, most = set(), set(), [0]

    async def pull(name):
        if name not in tried:
            tried.add(name)
            raise ImageError("received unexpected HTTP status: 503 Service Unavailable")
        pulling.add(name)
        most[0] = max(most[0], len(pulling))
        await asyncio.sleep(0.03)
        pulling.remove(name)

    shelf.during_pull = lambda name, claim: patiently(lambda: pull(name), name, claim)
    async with shelf.queue() as queue:
        places = asyncio.Semaphore(20)
        await asyncio.gather(*(shelf.sample(queue, f"i{n}", places) for n in range(20)))
    assert most[0] <= 4
    assert sum("Retrying" in line for line in shelf.lines) == 20


@pytest.mark.parametrize(
    ("said", "tries"),
    [
        ("reading blob: read tcp 10.0.0.1:1->10.0.0.2:443: connection reset by peer", 3),
        ("read tcp 10.0.0.1:1->10.0.0.2:443: i/o timeout", 3),
        ("received unexpected HTTP status: 503 Service Unavailable", 3),
        ("toomanyrequests: You have reached your pull rate limit", 3),
        ("fetching blob: invalid status code from registry 502", 3),
        ("reading manifest 503 in a.invalid/eof-429:503: manifest unknown", 1),
        ("requested access to the resource is denied", 1),
        ("dial tcp: lookup a.invalid: no such host", 1),
        ("write /var/tmp/a: no space left on device", 1),
    ],
)
async def test_only_a_fault_that_may_pass_is_tried_again(shelf, monkeypatch, said, tries):
    monkeypatch.setattr("dash_sandboxes._images.retrying._PAUSES", (0, 0))

    async def pull():
        shelf.pulls.append(said)
        raise ImageError(said)

    with pytest.raises(ImageError):
        await patiently(pull, "a.invalid/eof-429:503", Claim(Terms(shelf.all)))
    assert len(shelf.pulls) == tries


async def test_a_sample_that_is_cancelled_leaves_the_pull_to_another(shelf):
    may_end, places = asyncio.Event(), asyncio.Semaphore(2)
    shelf.during_pull = lambda name, claim: may_end.wait()
    async with shelf.queue() as queue:
        first, second = (asyncio.create_task(shelf.sample(queue, "a", places)) for _ in "12")
        await settle()
        first.cancel()
        await settle()
        may_end.set()
        await second
    assert shelf.pulls == ["a"]
    assert not Stock(shelf).locks.is_held("a")


def test_a_note_of_the_first_format_is_read(shelf):
    note = {"format": 1, "key": "a", "origin": "built", "names": ["localhost/a:1"], "steps": ["b"]}
    note |= {"parts": {"x": 1, "y": 2}, "stamp": 7, "is_users": False, "is_going": False}
    (shelf.notes_folder / "a.json").write_text(json.dumps(note))
    read = Stock(shelf).read("a")
    assert (read.size, read.names, read.steps, read.stamp) == (3, ("localhost/a:1",), ("b",), 7)

    (shelf.notes_folder / "a.json").write_text(json.dumps(note | {"format": 2}))
    assert Stock(shelf).read("a") is None
