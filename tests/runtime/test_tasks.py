"""`Tasks`, `shielded` and `finish_all`."""

import asyncio
import contextvars
import gc

import pytest

from dash_sandboxes._runtime.tasks import Tasks, finish_all, shielded
from tests.runtime.work import Work, settle

pytestmark = pytest.mark.timeout(120)


async def test_closing_cancels_every_task_and_waits_for_its_end():
    works = [Work(slow_to_end=True), Work()]
    tasks = Tasks()
    for work in works:
        tasks.start(work())
    await settle()
    closing = asyncio.create_task(tasks.close())
    await settle()
    assert (closing.done(), len(tasks)) == (False, 1)
    works[0].may_end.set()
    await closing
    assert [work.events for work in works] == [["began", "cancelled", "ended"]] * 2
    await tasks.close()
    assert len(tasks) == 0


async def test_a_cancelled_close_still_waits():
    work, tasks = Work(slow_to_end=True), Tasks()
    tasks.start(work())
    await settle()
    closing = asyncio.create_task(tasks.close())
    for _ in range(3):
        await settle()
        closing.cancel()
    await settle()
    assert not closing.done()
    work.may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await closing
    assert work.events[-1] == "ended"


async def test_a_task_can_close_its_own_parent():
    sibling, tasks = Work(), Tasks()

    async def close():
        await tasks.close()
        await asyncio.sleep(0)
        return sibling.events

    tasks.start(sibling())
    closing = tasks.start(close())
    await settle()
    assert closing.result() == ["began", "cancelled", "ended"]


async def test_a_failure_ends_no_other_task_and_is_not_logged(caplog):
    failing, sibling = Work(ValueError("failed")), Work("fine")
    async with Tasks() as tasks:
        tasks.start(failing.finish()())
        other = tasks.start(sibling())
        await settle()
        sibling.finish()
        assert await other == "fine"
    del failing
    gc.collect()
    assert caplog.records == []


async def test_a_task_runs_in_the_context_that_it_is_given():
    variable, context = contextvars.ContextVar("variable"), contextvars.Context()
    context.run(variable.set, "given")

    async def read():
        return variable.get()

    assert await Tasks().start(read(), context) == "given"


async def test_shielded_gives_the_result_or_the_error():
    assert await shielded(Work("result").finish()()) == "result"
    with pytest.raises(ValueError, match="failed"):
        await shielded(Work(ValueError("failed")).finish()())


async def test_cancellations_of_shielded_work_take_effect_after_it():
    work = Work()
    caller = asyncio.create_task(shielded(work()))
    for _ in range(3):
        await settle()
        caller.cancel()
    await settle()
    assert not caller.done()
    work.finish()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert work.events == ["began", "ended"]


async def test_the_grace_runs_only_from_a_cancellation():
    work = Work()
    caller = asyncio.create_task(shielded(work(), grace=0))
    await settle()
    assert work.events == ["began"]
    caller.cancel()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert work.events == ["began", "cancelled", "ended"]


async def test_a_timeout_around_shielded_work_is_still_a_timeout():
    work = Work()
    asyncio.get_running_loop().call_later(0.01, work.finish)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            await shielded(work())
    assert work.events == ["began", "ended"]


async def test_finish_all_raises_only_when_every_piece_has_ended():
    slow = Work()
    caller = asyncio.create_task(finish_all(slow(), Work(ValueError("failed")).finish()()))
    await settle()
    assert not caller.done()
    slow.finish()
    with pytest.raises(ValueError, match="failed"):
        await caller
    assert await finish_all(Work(1).finish()(), Work(2).finish()()) == [1, 2]


@pytest.mark.parametrize("error", [ValueError("a verdict"), asyncio.CancelledError()])
async def test_finish_all_gives_an_exception_that_a_piece_returns(error):
    assert await finish_all(asyncio.sleep(0, error), asyncio.sleep(0, "")) == [error, ""]


async def test_a_cancelled_finish_all_leaves_nothing_running():
    slow, quick = Work(slow_to_end=True), Work()
    caller = asyncio.create_task(finish_all(slow(), quick()))
    await settle()
    caller.cancel()
    await settle()
    assert not caller.done()
    slow.may_end.set()
    with pytest.raises(asyncio.CancelledError):
        await caller
    assert slow.events == quick.events == ["began", "cancelled", "ended"]
