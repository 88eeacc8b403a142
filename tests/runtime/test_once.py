"""`Once` and `per_process`."""

import asyncio
import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from dash_sandboxes._errors import NotRunningError
from dash_sandboxes._runtime.once import Once, per_process
from dash_sandboxes._runtime.tasks import Tasks
from tests.runtime.work import Work, settle

pytestmark = pytest.mark.timeout(120)


async def asking(once, work, count=1):
    callers = [asyncio.create_task(once.get("key", work)) for _ in range(count)]
    await settle()
    return callers


@pytest.mark.parametrize(("remember", "runs"), [(True, 1), (False, 2)])
async def test_callers_share_one_run(remember, runs):
    once, work = Once(remember=remember), Work("result")
    callers = await asking(once, work, 3)
    assert await once.get("another key", Work("other").finish()) == "other"
    work.finish()
    assert await asyncio.gather(*callers) == ["result"] * 3
    assert await once.get("key", work) == "result"
    assert work.events.count("began") == runs


async def test_a_failure_reaches_every_caller_and_is_not_remembered():
    once, work = Once(), Work(ValueError("failed"))
    callers = await asking(once, work, 2)
    work.finish()
    assert await asyncio.gather(*callers, return_exceptions=True) == [work.outcome] * 2
    assert await once.get("key", Work("second try").finish()) == "second try"


async def test_a_caller_who_comes_just_as_the_work_fails_starts_afresh():
    once, retries = Once(), []

    async def succeed():
        return "second try"

    async def fail():
        retries.append(asyncio.create_task(once.get("key", succeed)))
        raise ValueError

    with pytest.raises(ValueError):
        await once.get("key", fail)
    assert await retries[0] == "second try"


async def test_the_work_goes_on_while_anyone_waits():
    once, work = Once(), Work("result")
    first, second = await asking(once, work, 2)
    first.cancel()
    await settle()
    work.finish()
    assert (first.cancelled(), await second) == (True, "result")


async def test_the_last_caller_to_leave_ends_the_work_and_a_newcomer_starts_afresh():
    once, work = Once(), Work(slow_to_end=True)
    (caller,) = await asking(once, work)
    caller.cancel()
    await settle()
    assert (caller.done(), work.events) == (False, ["began", "cancelled"])
    assert await once.get("key", Work("fresh").finish()) == "fresh"
    work.may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert once.results == {"key": "fresh"}


async def test_work_that_is_handling_a_timeout_of_its_own_is_still_shared():
    once, step = Once(), Work(slow_to_end=True)

    async def work():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0):
                await step()
        return "result"

    callers = await asking(once, work) + await asking(once, work)
    step.may_end.set()
    assert await asyncio.gather(*callers) == ["result"] * 2
    assert step.events.count("began") == 1


async def test_with_a_parent_the_work_outlives_its_callers_until_that_closes():
    parent, work = Tasks(), Work()
    once = Once(parent)
    (first,) = await asking(once, work)
    first.cancel()
    (second,) = await asking(once, work)
    assert work.events == ["began"]
    await parent.close()
    with pytest.raises(NotRunningError):
        await second


def test_threads_that_come_first_together_get_the_same_object():
    both = threading.Barrier(2, timeout=60)

    def make():
        both.wait()
        return []

    shared = per_process(make)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: shared(), range(2))
    assert first is second is shared()
