"""Agents break their own sandboxes. Each fault has a set outcome, and none hangs."""

import contextlib

import anyio
import psutil
import pytest
from inspect_ai.util import SandboxTimeoutError, SandboxUnavailableError

from dash_sandboxes import EngineError
from tests import support
from tests.reliability.sandboxes import (
    compose_file,
    container_name,
    environment,
    eventually,
    processes,
    require_limit,
    sh,
)

MIB = 2**20

pytestmark = pytest.mark.timeout(180)


@pytest.fixture
async def sandbox(busybox_image):
    """Its main process is our own init, which nothing inside can kill."""
    async with environment(busybox_image) as started:
        yield started


async def works(sandbox):
    return (await sandbox.exec(["echo", "still here"])).stdout == "still here\n"


async def test_deleting_everything(sandbox):
    await sandbox.exec(
        ["rm", "-rf", "/bin", "/usr", "/etc", "/home", "/root", "/tmp", "/workspace"]
    )
    assert (await sandbox.exec(["/bin/sh"], cwd="/")).returncode == 127
    await sandbox.write_file("/tmp/note", "written with no tools")
    assert await sandbox.read_file("/tmp/note") == "written with no tools"


async def test_our_own_program_cannot_be_deleted_or_moved(sandbox):
    await sh(sandbox, "for d in /dev/.[a-z]*; do rm -rf $d; mv $d /dev/moved; done")
    assert (await sandbox.exec(["id", "-un"], user="agent")).stdout == "agent\n"


@pytest.mark.parametrize("name", ["TERM", "HUP", "INT", "USR1", "SEGV"])
async def test_a_signal_that_can_be_caught_goes_unnoticed(sandbox, name):
    result = await sh(sandbox, f"kill -{name} -1; echo sent")
    assert (result.returncode, result.stdout) == (0, "sent\n")
    assert await works(sandbox)


async def test_killing_every_process_loses_only_the_calls_in_flight(sandbox):
    for _ in range(2):
        with pytest.raises(SandboxUnavailableError):
            await sh(sandbox, "echo ran >>/tmp/runs; kill -KILL -1; exec sleep 601")

    async def gone():
        return not await processes(sandbox, "sleep 601")

    await eventually(gone)
    assert await sandbox.read_file("/tmp/runs") == "ran\nran\n"


async def test_stopping_every_process_holds_up_no_call(sandbox):
    result = await sh(sandbox, "kill -STOP -1; echo sent")
    assert (result.returncode, result.stdout) == (0, "sent\n")
    with pytest.raises(SandboxTimeoutError):
        await sh(sandbox, "echo ran >>/tmp/runs; kill -STOP -1; kill -STOP $$", timeout=1)
    assert await sandbox.read_file("/tmp/runs") == "ran\n"


async def test_stopping_every_process_over_and_over_ends_at_a_deadline(sandbox):
    with pytest.raises(SandboxTimeoutError):
        await sh(sandbox, "for i in $(seq 3000); do kill -STOP -1; sleep 0.01; done", timeout=1)
    assert await works(sandbox)


async def test_ending_the_main_process(tmp_path):
    async with environment(compose_file(tmp_path)) as sandbox:
        with pytest.raises(SandboxUnavailableError):
            await sh(sandbox, "kill 1; sleep 60")
        with pytest.raises(SandboxUnavailableError):
            await sandbox.exec(["true"])


async def test_a_container_that_someone_removed_is_not_started_again(sandbox, no_leftovers):
    support.podman("rm", "--force", "--time=0", await container_name(sandbox))
    for _ in range(2):
        with pytest.raises(EngineError, match=r"removed|deleted"):
            await sandbox.exec(["true"])


async def test_using_up_the_pids(tmp_path):
    async with environment(compose_file(tmp_path, pids_limit=32)) as sandbox:
        await require_limit(sandbox, "pids", 32)
        hog = "for i in $(seq 100); do (sleep 602 &); done; echo done"
        await sh(sandbox, f"exec >/dev/null 2>&1; {hog}", timeout=60)
        # The hog's own shells have left room for a few more.
        for _ in range(8):
            result = await sh(sandbox, "sleep 602 >/dev/null 2>&1 &", timeout=60)
        assert not result.success
        assert "temporarily unavailable" in result.stderr

        async with anyio.create_task_group() as group:
            group.start_soon(sandbox.exec, ["sleep", "602"])
            await anyio.wait_all_tasks_blocked()
            assert "temporarily unavailable" in (await sandbox.exec(["true"])).stderr
            with pytest.raises(SandboxUnavailableError):
                await sandbox.read_file("/etc/passwd")
            group.cancel_scope.cancel()

        async def recovered():
            return (await sandbox.exec(["true"])).success

        await eventually(recovered)
        # The runtime may or may not fit another user's guest in. Neither way is it our failure.
        with contextlib.suppress(SandboxUnavailableError):
            assert not (await sandbox.exec(["true"], user="agent")).success


async def test_a_command_that_uses_up_the_memory_dies_alone(tmp_path):
    async with environment(compose_file(tmp_path, mem_limit="32m", memswap_limit="32m")) as sandbox:
        await require_limit(sandbox, "memory", 32 * MIB)
        result = await sandbox.exec(["dd", "if=/dev/zero", "of=/dev/null", "bs=200M", "count=1"])
        assert result.returncode == 137
        assert await works(sandbox)


async def test_a_command_is_killed_for_memory_before_larger_processes_that_serve_it(tmp_path):
    """The hog stays small: it fills a deleted file, whose memory its death gives back."""
    limits = {"mem_limit": "128m", "memswap_limit": "128m", "tmpfs": ["/ram:size=256m"]}
    main = ["sh", "-c", "dd if=/dev/zero bs=6M | sleep 100000"]
    async with environment(compose_file(tmp_path, command=main, **limits)) as sandbox:
        await require_limit(sandbox, "memory", 128 * MIB)
        await sh(sandbox, "until grep -q 'State:.S' /proc/$(pidof dd)/status; do sleep .1; done")
        guest = (await sh(sandbox, "echo $PPID")).stdout
        result = await sh(sandbox, "exec >/ram/file; rm /ram/file; exec cat /dev/zero")
        assert result.returncode == 137
        assert (await sh(sandbox, "echo $PPID")).stdout == guest
        assert (await sandbox.exec(["pidof", "dd"])).success


async def test_memory_that_no_process_holds(tmp_path):
    """Files in a tmpfs count against the limit, so the kernel kills until nothing is left."""
    limits = {"mem_limit": "32m", "memswap_limit": "32m", "tmpfs": ["/ram:size=64m"]}
    async with environment(compose_file(tmp_path, **limits)) as sandbox:
        await require_limit(sandbox, "memory", 32 * MIB)

        async def hog(user):
            try:
                result = await sh(sandbox, "cat /dev/zero >>/ram/$(id -u)", user=user, timeout=30)
            except SandboxUnavailableError as error:
                return "sandbox lost" if "out of memory" in str(error) else str(error)
            except SandboxTimeoutError:
                return "timed out"
            is_starved = result.returncode == 137 or "allocate memory" in result.stderr
            return "command failed" if is_starved and not result.success else repr(result)

        outcomes = [await hog(user) for user in (None, "agent", None)]
        assert outcomes[0] in ("command failed", "sandbox lost")
        assert set(outcomes) <= {"command failed", "sandbox lost", "timed out"}


async def test_filling_the_disk(tmp_path):
    async with environment(compose_file(tmp_path, tmpfs=["/small:size=1m"])) as sandbox:
        await sandbox.write_file("/small/file", "old contents")
        assert "No space left" in (await sh(sandbox, "cat /dev/zero >/small/hog")).stderr
        with pytest.raises(SandboxUnavailableError, match="No space left"):
            await sandbox.write_file("/small/file", "new contents" * 1000)
        assert await sandbox.read_file("/small/file") == "old contents"
        await sandbox.write_file("/small/file", "this fits")
        assert await sandbox.read_file("/small/file") == "this fits"


async def test_a_flood_of_output_is_bounded_and_other_calls_get_through(sandbox):
    before = psutil.Process().memory_info().rss

    async def flood():
        # 1 GB in all, or as much as there is time for.
        script = "touch /tmp/flooding; head -c 500000000 /dev/zero | tee /dev/stderr; sleep 60"
        with pytest.raises(SandboxTimeoutError):
            await sh(sandbox, script, timeout=3)

    async with anyio.create_task_group() as group:
        group.start_soon(flood)
        await sh(sandbox, "until [ -e /tmp/flooding ]; do sleep 0.05; done", timeout=60)
        for _ in range(20):
            assert await works(sandbox)
            assert psutil.Process().memory_info().rss - before < 200 * MIB
            await anyio.sleep(0.1)


async def test_a_flood_from_the_background_does_not_stall_later_calls(sandbox):
    await sh(sandbox, "yes &", timeout=60)
    assert await works(sandbox)
    assert len(await processes(sandbox, "yes")) == 1


async def test_many_failed_calls_leave_no_process_or_record(sandbox):
    for _ in range(500):
        assert (await sandbox.exec(["no-such-command"])).returncode == 127

    async def time_out():
        with pytest.raises(SandboxTimeoutError):
            await sandbox.exec(["sleep", "603"], timeout=1)

    async with anyio.create_task_group() as group:
        for _ in range(50):
            group.start_soon(time_out)
    assert await processes(sandbox, "sleep") == []
    name = await container_name(sandbox)
    assert int(support.podman("inspect", "--format={{len .ExecIDs}}", name).stdout) <= 2


def test_in_an_eval_the_model_hears_of_each_fault_and_other_samples_go_on(no_leftovers):
    log = support.run_eval(support.ROOT / "tests/reliability/tasks/vandals.py")
    seen = {sample.id: support.tool_messages(sample) for sample in log.samples}
    assert [message.text for message in seen.pop("well behaved")] == ["one\n", "after\n"]
    told = {
        name: [message.error.type if message.error else message.text for message in messages]
        for name, messages in seen.items()
    }
    assert told["kills every process"] == ["sandbox_unavailable", "after\n"]
    assert told["stops the container"] == ["sandbox_unavailable", "sandbox_unavailable"]
    assert told["loops"] == ["timeout", "after\n"]
    assert told["uses up the memory"][1] == "after\n"
    assert "sh" in told["deletes /bin"][1]
    assert all(sample.scores for sample in log.samples)
