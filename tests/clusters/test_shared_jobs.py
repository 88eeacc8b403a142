"""Several sandboxes in one job."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from dash_sandboxes import EngineError, Sandbox, SlurmConfig, UnsupportedError
from dash_sandboxes._engines.slurm import request, sharing
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._runtime.logs import warn_once
from tests import support
from tests.clusters.helpers import cli, compose, listed, only_job, processes, squeue
from tests.contract.test_cleanup import run_scored_eval
from tests.networks.conftest import internet  # noqa: F401

pytestmark = pytest.mark.usefixtures("nothing_left", "no_leftovers")


@pytest.fixture
def shared(busybox_in_podman):
    return lambda per_job, **more: SlurmConfig(
        image=busybox_in_podman, engine="oci", per_job=per_job, **more
    )


async def start(stack, config, count):
    boxes = [Sandbox(config) for _ in range(count)]
    for box in boxes:
        stack.push_async_callback(box.stop)
    await asyncio.gather(*(box.start() for box in boxes))
    return boxes


def running_jobs():
    return squeue("%i", "--states=RUNNING")


async def test_sandboxes_fill_a_job_stay_apart_and_leave_it_one_by_one(shared, caplog):
    warn_once.cache_clear()
    async with AsyncExitStack() as stack:
        boxes = await start(stack, shared(3), 5)
        assert len(running_jobs()) == 2
        assert len(processes(r"^\S+ -P -m dash_sandboxes._engines.slurm.node")) == 2
        assert listed().keys() == {box.id for box in boxes}
        await asyncio.gather(*(box.write_file("name", box.id) for box in boxes))

        await boxes.pop(0).stop()  # the one whose name the job has
        cli("clean", (removed := boxes.pop(0)).id)
        with pytest.raises(EngineError):
            await removed.exec("true")
        await removed.stop()
        assert listed().keys() == {box.id for box in boxes}
        assert cli("shell", boxes[0].id, input="cat name").stdout.endswith(boxes[0].id)

        boxes += await start(stack, shared(3), 3)
        assert len(running_jobs()) == 2
        assert [await box.read_file("name") for box in boxes[:3]] == [box.id for box in boxes[:3]]
    assert sum("3 sandboxes share a job's CPUs and memory" in m for m in caplog.messages) == 1


async def test_a_jobs_end_fails_all_its_sandboxes_and_the_next_gets_a_new_job(shared):
    async with AsyncExitStack() as stack:
        boxes = await start(stack, shared(4), 2)
        boxes.append(fork := await boxes[0].fork())
        stack.push_async_callback(fork.stop)
        sleepers = [await box.spawn("sleep 600") for box in boxes]
        support.run("scancel", only_job())
        for sleeper in sleepers:
            with pytest.raises(EngineError, match="is lost"):
                await sleeper.wait(120)
        (later,) = await start(stack, shared(4), 1)
        assert (await later.exec("true")).success


async def test_a_job_takes_no_sandbox_once_half_its_time_has_gone(shared, monkeypatch):
    monkeypatch.setattr(sharing, "_OPEN_SHARE_OF_TIME", 0)
    async with Sandbox(shared(4)), Sandbox(shared(4)):
        assert len(running_jobs()) == 2


async def test_a_sandbox_that_fails_to_start_costs_the_others_nothing(shared):
    async with Sandbox(shared(4)) as box:
        with pytest.raises(EngineError, match="no such user"):
            await Sandbox(shared(4, user="nobody-here")).start()
        assert (await box.exec("true")).success
        assert listed().keys() == {box.id}


async def test_each_sandbox_has_its_own_way_out(shared, internet):  # noqa: F811
    fetch = "wget -qO- http://allowed.test/"
    async with (
        Sandbox(shared(2, allow_hosts=["allowed.test"])) as open_,
        Sandbox(shared(2, allow_hosts=["other.test"])) as closed,
    ):
        only_job()
        done = await asyncio.gather(*(box.exec(fetch) for box in (open_, closed, open_)))
        assert [each.success for each in done] == [True, False, True]
        await closed.set_allowed_hosts(["allowed.test"])
        await open_.stop()
        async with await closed.fork() as fork:
            assert [(await box.exec(fetch)).success for box in (closed, fork)] == [True, True]


@pytest.mark.slow
def test_kept_sandboxes_keep_their_job_until_the_last_is_cleaned(shared):
    run_scored_eval(shared(4), "--no-sandbox-cleanup")
    (kept,) = listed()
    assert only_job()
    cli("clean", kept)
    assert not running_jobs()


def test_the_job_asks_for_so_many_times_what_a_sandbox_states():
    def asked(per_job, **keys):
        project = resolve(compose(**keys), SlurmConfig).project
        found = request.resources_of(project, SlurmConfig(engine="oci", per_job=per_job))
        return found.cpus, found.memory_mib

    overhead = request.OVERHEAD_MIB + request.WORKER_MIB
    assert asked(10, cpus=0.25, mem_limit="100m") == (3, 1000 + overhead)
    assert asked(10) == (1, None)


async def test_gpus_cannot_be_shared(busybox):
    with pytest.raises(UnsupportedError, match="Leave `per_job` at 1"):
        await Sandbox(SlurmConfig(image=busybox, per_job=2, gpus=1)).start()
