"""The limit, the start ahead and the deferred removal."""

import asyncio
import random

import pytest

from dash_sandboxes import EngineError
from dash_sandboxes._core import limit as limit_module
from dash_sandboxes._core.limit import Holder, Limit
from dash_sandboxes._core.pool import Pool
from dash_sandboxes._model.project import Port
from tests import support
from tests.core.fakes import sandbox, settle

BUSY = {"command": ("serve",)}


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(limit_module, "_RECHECK_SECONDS", 0)


def ask(pool, name, *, sample=None, ended=(), **keys):
    holder = Holder(sample or name, lambda: name in ended)
    return asyncio.create_task(pool.start(lambda: sandbox(name, **keys), holder))


async def test_samples_get_their_turns_in_order(engine):
    pool = Pool(limit := Limit(1))
    a, b, c = (ask(pool, name, **BUSY) for name in "abc")
    await settle()
    assert (engine.did("deploy"), limit.in_use, limit.available) == (["a"], 1, 0)
    await pool.release(await a)
    await pool.release(await b)
    await pool.release(await c)
    steps = [step for step in engine.steps if step.startswith(("deploy", "removed"))]
    assert steps == [f"{verb} {name}" for name in "abc" for verb in ("deploy", "removed")]
    assert limit.in_use == 0


async def test_the_limit_can_change_while_samples_wait(engine):
    pool = Pool(limit := Limit(1))
    a, b, c = (ask(pool, name, **BUSY) for name in "abc")
    await settle()
    limit.limit = 2
    await b
    limit.limit = 1
    await pool.release(await a)
    await settle()
    assert not c.done()
    await pool.release(await b)
    await c


async def test_a_sample_with_two_sandboxes_holds_one_place_until_both_are_gone(engine):
    pool = Pool(Limit(1))
    first = await ask(pool, "a", **BUSY)
    other = ask(pool, "b", **BUSY)
    await settle()
    second = await ask(pool, "a2", sample="a", **BUSY)
    await pool.release(first)
    await settle()
    assert not other.done()
    await pool.release(second)
    await other


async def test_only_the_next_in_the_queue_starts_ahead(engine):
    pool = Pool(Limit(1))
    a, b, c = (ask(pool, name) for name in "abc")
    await settle()
    assert (engine.did("deploy"), b.done()) == (["a", "b"], False)
    await pool.release(await a)
    await pool.release(await b)
    await c
    assert engine.did("deploy") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (BUSY, BUSY),
        ({"ports": (Port(target=80),)},) * 2,
        ({"keep": True},) * 2,
        ({}, {"user": "another"}),
    ],
    ids=["it runs something", "it holds a port", "it would be kept", "it is not like the last"],
)
async def test_nothing_starts_ahead_where_that_could_show(engine, first, second):
    pool = Pool(Limit(1))
    await ask(pool, "a", **first)
    waiting = ask(pool, "b", **second)
    await settle()
    assert engine.did("deploy") == ["a"]
    waiting.cancel()


async def test_one_that_died_while_it_waited_is_replaced(engine):
    pool = Pool(limit := Limit(1))
    a, b = ask(pool, "a"), ask(pool, "b")
    await settle()
    engine.containers["b"].has_died = True
    await pool.release(await a)
    fresh = await b
    await fresh.service("default").session.ready()
    assert (engine.did("deploy"), engine.did("removed")) == (["a", "b", "b"], ["a", "b"])
    await pool.release(fresh)
    assert limit.in_use == 0


async def test_removals_are_deferred_up_to_a_number_and_awaited_at_the_end(engine):
    pool = Pool(deferred_removals=1)
    a, b = await ask(pool, "a"), await ask(pool, "b")
    engine.hold("remove a")
    engine.hold("remove b")
    await pool.release(a)
    assert a.services["default"].session.is_closed
    releasing = asyncio.create_task(pool.release(b))
    await settle()
    assert not releasing.done()
    engine.let_go("remove b")
    await releasing
    closing = asyncio.create_task(pool.close(keep=False))
    await settle()
    assert not closing.done()
    engine.let_go("remove a")
    assert (await closing, engine.did("removed")) == ([], ["b", "a"])


@pytest.mark.parametrize(("deferred", "keys"), [(0, {}), (9, {"ports": (Port(target=80),)})])
async def test_a_removal_that_the_next_sample_could_feel_is_awaited(engine, deferred, keys):
    pool = Pool(deferred_removals=deferred)
    box = await ask(pool, "a", **keys)
    engine.hold("remove a")
    releasing = asyncio.create_task(pool.release(box))
    await settle()
    assert not releasing.done()
    engine.let_go("remove a")
    await releasing


async def test_a_failed_removal_is_a_warning_and_frees_its_place(engine, caplog):
    engine.failures["remove a"] = EngineError("busy")
    pool = Pool(limit := Limit(1))
    await pool.release(await ask(pool, "a"))
    assert ("Could not remove a: busy" in caplog.text, limit.in_use) == (True, 0)


async def test_a_kept_sandbox_gives_up_its_place_and_its_guests_when_its_sample_ends(engine):
    pool, ended = Pool(Limit(1)), set()
    a = await ask(pool, "a", keep=True, ended=ended)
    waiting = ask(pool, "b", keep=True)
    await settle()
    assert not waiting.done()
    ended.add("a")
    b = await waiting
    assert a.services["default"].session.is_closed
    assert await pool.close(keep=True) == [a, b]
    assert (engine.did("keep"), engine.did("remove")) == (["a", "b"], [])


async def test_a_sandbox_that_outlives_the_sample_that_started_it_still_works(engine):
    pool, ended = Pool(Limit(1)), set()
    shared = await ask(pool, "a", ended=ended, **BUSY)
    ended.add("a")
    await ask(pool, "b", **BUSY)
    assert not shared.services["default"].session.is_closed


@pytest.mark.fuzz
@pytest.mark.parametrize("draw", range(support.fuzz_rounds(50)))
async def test_whenever_samples_are_cancelled_the_limit_holds_and_nothing_stays(engine, draw):
    chance, running, peak = random.Random(f"{support.FUZZ_SEED} {draw}"), set(), 0
    pool = Pool(limit := Limit(2), deferred_removals=2)
    engine.failures["deploy 3"] = EngineError("broken")

    async def sample(name):
        nonlocal peak
        box = await pool.start(lambda: sandbox(name), Holder(name, lambda: False))
        try:
            running.add(name)
            peak = max(peak, len(running))
            for _ in range(chance.randrange(40)):
                await asyncio.sleep(0)
        finally:
            running.discard(name)
            await pool.release(box)

    samples = [asyncio.create_task(sample(str(number))) for number in range(8)]
    for victim in chance.choices(samples, k=6):
        for _ in range(chance.randrange(25)):
            await asyncio.sleep(0)
        victim.cancel()
    await asyncio.wait(samples)
    errors = [each.exception() for each in samples if not each.cancelled() and each.exception()]
    await pool.close(keep=False)
    assert [str(error) for error in errors] in ([], ["broken"])
    assert sorted(engine.did("removed")) == sorted(set(engine.did("deploy")) - {"3"})
    assert (peak <= 2, limit.in_use) == (True, 0)
