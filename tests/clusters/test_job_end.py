"""However a job ends, what was running in it fails as our error and never gives a result."""

import asyncio
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from dash_sandboxes import EngineError, Sandbox, SlurmConfig
from dash_sandboxes._engines.worker import link
from tests import support
from tests.clusters.cluster import CPUS_PER_NODE
from tests.clusters.helpers import only_job, processes, sleepers

pytestmark = pytest.mark.usefixtures("nothing_left")

NODE_PROGRAM = "-m dash_sandboxes._engines.slurm.node"
DIES = "exec sleep 4321"
# When its child is killed, this looks like any command that went well.
SUCCEEDS = "trap '' TERM; (trap - TERM; exec sleep 4321); echo done"


async def running(box, *commands):
    calls = [asyncio.create_task(box.exec(command)) for command in commands]
    await asyncio.to_thread(support.wait_until, lambda: len(sleepers()) == len(commands))
    return calls


def node_program():
    (node,) = [each for each in processes(NODE_PROGRAM) if each.name() != "srun"]
    return node


async def assert_all_lost(box, calls, reason):
    for call in (*calls, box.exec("true"), box.read_file("/etc/passwd")):
        with pytest.raises(EngineError, match=f"(?s)is lost.*{reason}"):
            await call


@pytest.mark.parametrize(
    ("options", "commands", "reason"),
    [
        ([], [DIES, SUCCEEDS] * 10, "CANCELLED"),
        (["--signal=KILL"], [DIES, SUCCEEDS] * 10, "CANCELLED"),
        (["--signal=USR1"], [DIES] * 10, "SIGUSR1"),
    ],
    ids=["cancelled", "killed", "signalled"],
)
async def test_scancel(busybox, options, commands, reason):
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        calls = await running(box, *commands)
        support.run("scancel", *options, only_job())
        await assert_all_lost(box, calls, reason)


async def test_preemption(busybox):
    async with Sandbox(SlurmConfig(image=busybox, srun_args=("--nodelist=n1",))) as box:
        calls = await running(box, DIES, SUCCEEDS)
        urgent = ("--partition=urgent", "--nodelist=n1", f"--cpus-per-task={CPUS_PER_NODE}")
        with subprocess.Popen(["srun", *urgent, "true"], stdin=subprocess.DEVNULL):
            await assert_all_lost(box, calls, "PREEMPTION")


@pytest.mark.slow  # Slurm counts in minutes, and looks twice a minute
async def test_the_time_limit(busybox):
    async with Sandbox(SlurmConfig(image=busybox, time_limit=1)) as box:
        calls = await running(box, DIES, SUCCEEDS)
        await assert_all_lost(box, calls, "TIME LIMIT.*time_limit")


# Slurm signals a job's processes in no promised order, and the window is short. These stage the
# worst order by hand, and hold the window open.


async def test_a_command_that_ends_between_cont_and_term(busybox):
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        calls, node = await running(box, SUCCEEDS), node_program()
        node.send_signal(signal.SIGCONT)
        sleepers()[0].terminate()
        time.sleep(0.5)
        node.terminate()
        await assert_all_lost(box, calls, "SIGTERM")


async def test_a_command_that_ends_after_slurms_notice(busybox):
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        calls = await running(box, SUCCEEDS)
        (srun,) = [each for each in processes(NODE_PROGRAM) if each.ppid() == os.getpid()]
        with Path(f"/proc/{srun.pid}/fd/2").open("a") as stderr:
            stderr.write("slurmstepd: error: *** STEP 1.0 ON n1 CANCELLED DUE TO TIME LIMIT ***\n")
        sleepers()[0].terminate()
        await assert_all_lost(box, calls, "TIME LIMIT")


async def test_a_command_that_is_killed_just_before_the_node_program(busybox, monkeypatch):
    monkeypatch.setattr("dash_sandboxes._engines.slurm.job._SWEEP_SECONDS", 3)  # for a busy machine
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        calls, node = await running(box, DIES), node_program()
        sleepers()[0].kill()
        time.sleep(0.2)
        node.kill()
        await assert_all_lost(box, calls, "Killed")


@pytest.mark.slow
async def test_cont_alone_only_delays_a_result(busybox):
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        node_program().send_signal(signal.SIGCONT)
        assert (await box.exec("echo fine")).stdout == "fine\n"


@pytest.mark.slow
@pytest.mark.parametrize("timeout", [None, 2])
async def test_a_frozen_node_is_not_the_commands_timeout(busybox, timeout):
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        node_program().suspend()
        with pytest.raises(EngineError, match="stopped answering"):
            await box.exec("true", timeout=timeout)


@pytest.mark.slow
async def test_an_idle_sandbox_outlasts_the_heartbeats_deadline(busybox):
    async with Sandbox(SlurmConfig(image=busybox)) as box:
        await asyncio.sleep(link.HEARTBEAT_SECONDS * (link.SILENT_TICKS + 2))
        assert (await box.exec("true")).success
