"""One sandbox's states."""

import asyncio

import pytest

from dash_sandboxes import EngineError, NotRunningError
from tests.core.fakes import sandbox, settle


async def test_many_callers_share_one_start_and_one_removal(engine):
    box = sandbox()
    assert box.status("default") == "created"
    await asyncio.gather(box.start(), box.start())
    await box.start()
    assert box.status("default") == "running"
    await asyncio.gather(box.stop(), box.stop())
    await box.stop()
    assert engine.steps == ["deploy box", "start default", "remove box", "removed box"]
    with pytest.raises(NotRunningError, match="stopped"):
        await box.start()


async def test_only_the_last_starter_to_be_cancelled_takes_it_with_them(engine):
    engine.hold("start default")
    spared, ended = sandbox("spared"), sandbox("ended")
    starts = [asyncio.create_task(box.start()) for box in (spared, ended, ended, spared)]
    await settle()
    for start in starts[:3]:
        start.cancel()
    await settle()
    engine.let_go("start default")
    await starts[3]
    assert (spared.status("default"), ended.status("default")) == ("running", "stopped")
    assert engine.did("removed") == ["ended"]


async def test_stopping_ends_a_start_and_tells_its_caller(engine):
    engine.hold("start default")
    box = sandbox()
    start = asyncio.create_task(box.start())
    await settle()
    await box.stop()
    assert engine.did("removed") == ["box"]
    with pytest.raises(NotRunningError):
        await start


async def test_a_failed_start_is_the_hosts_fault_leaves_nothing_and_can_be_repeated(engine):
    engine.failures["start default"] = OSError(28, "No space left on device")
    box = sandbox()
    with pytest.raises(EngineError, match="No space"):
        await box.start()
    assert (box.status("default"), engine.did("removed")) == ("failed", ["box"])
    engine.failures.clear()
    await box.start()
    assert box.status("default") == "running"


async def test_a_failed_removal_does_not_hide_why_the_start_failed(engine, caplog):
    engine.failures = {"start default": EngineError("cause"), "remove box": EngineError("busy")}
    box = sandbox()
    with pytest.raises(EngineError, match="cause"):
        await box.start()
    assert "busy" in caplog.text
    engine.failures.clear()
    await box.stop()
    assert engine.did("removed") == ["box"]


async def test_a_cancelled_stop_still_finishes(engine):
    box = sandbox()
    await box.start()
    engine.hold("remove box")
    stop = asyncio.create_task(box.stop())
    await settle()
    stop.cancel()
    await settle()
    assert not stop.done()
    engine.let_go("remove box")
    await settle()
    assert (stop.cancelled(), engine.did("removed")) == (True, ["box"])
