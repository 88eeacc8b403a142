"""One test for each row of the fault table in docs/reliability.md.

Each records what it saw, and `make stress` copies that into the table.
"""

import contextlib
import errno
import signal
import time

import anyio
import pytest
from inspect_ai.util import SandboxTimeoutError, SandboxUnavailableError

from tests import support
from tests.reliability.evals import WaitingEval
from tests.reliability.sandboxes import (
    compose_file,
    environment,
    eventually,
    processes,
    sh,
)

MIB = 2**20


@pytest.fixture
def outcome(record_property):
    return lambda text: record_property("outcome", text)


@pytest.fixture
async def sandbox(tmp_path):
    async with environment(compose_file(tmp_path, tmpfs=["/small:size=1m"])) as started:
        yield started


async def test_timeout_with_children(sandbox, outcome):
    script = "echo ran >>/tmp/runs; echo so far; sleep 501 & (sleep 502 &); setsid sleep 503 & wait"
    started = time.monotonic()
    with pytest.raises(SandboxTimeoutError) as raised:
        await sh(sandbox, script, timeout=1, timeout_retry=True)
    seconds = time.monotonic() - started
    assert "so far" in raised.value.truncated_output
    assert await sandbox.read_file("/tmp/runs") == "ran\n"

    async def only_the_one_that_left_the_group():
        return await processes(sandbox, "sleep 50") == ["sleep 503"]

    await eventually(only_the_one_that_left_the_group)
    outcome(f"{seconds:.1f} s; ran once; only a `setsid` child survives")


async def test_cancelled_call(sandbox, outcome):
    async with anyio.create_task_group() as group:
        group.start_soon(sh, sandbox, "sleep 504 & sleep 504; true")
        await eventually(lambda: processes(sandbox, "sleep 504"))
        group.cancel_scope.cancel()

    async def gone():
        return not await processes(sandbox, "sleep 504")

    await eventually(gone)
    outcome("The command and its children end")


async def test_background_child_holds_stdout(sandbox, outcome):
    writer = "until [ -e /tmp/go ]; do sleep 0.1; done; echo late && touch /tmp/wrote"
    started = time.monotonic()
    result = await sh(sandbox, f"echo early; ({writer}) &", timeout=120)
    seconds = time.monotonic() - started
    assert (result.returncode, result.stdout) == (0, "early\n")
    await sh(sandbox, "touch /tmp/go; until [ -e /tmp/wrote ]; do sleep 0.1; done", timeout=60)
    outcome(f"Returns in {seconds:.1f} s; the child can go on writing")


async def test_50_mb_on_stdout(sandbox, outcome):
    result = await sh(sandbox, "yes 0123456789 | head -c 50000000; echo the end")
    assert result.success
    assert len(result.stdout) == 10 * MIB
    assert result.stdout.endswith("the end\n")
    outcome("Last 10 MiB kept")


async def test_missing_command_or_cwd(sandbox, outcome):
    command = await sandbox.exec(["no-such-command"])
    folder = await sandbox.exec(["true"], cwd="/no/such/folder")
    assert (command.returncode, command.stdout) == (127, "")
    assert (folder.success, folder.stdout) == (False, "")
    assert "no-such-command" in command.stderr
    assert "/no/such/folder" in folder.stderr
    outcome(f"127 for the command, {folder.returncode} for `cwd`; message on stderr")


async def test_read_file_of_a_fifo(sandbox, outcome):
    assert (await sandbox.exec(["mkfifo", "/tmp/fifo"])).success
    with anyio.fail_after(60), pytest.raises(SandboxUnavailableError) as raised:
        await sandbox.read_file("/tmp/fifo")
    assert (raised.value.errno, raised.value.filename) == (errno.EINVAL, "/tmp/fifo")
    outcome("`OSError` 22, which the model sees")


async def test_write_file_on_a_full_disk(sandbox, outcome):
    await sandbox.write_file("/small/file", "old contents")
    with pytest.raises(SandboxUnavailableError, match="No space left") as raised:
        await sandbox.write_file("/small/file", b"x" * 2 * MIB)
    assert raised.value.errno == errno.ENOSPC
    assert await sandbox.read_file("/small/file") == "old contents"
    outcome("`OSError` 28, which the model sees; old contents kept")


async def test_dead_container(sandbox, outcome):
    for call in (
        lambda: sh(sandbox, "kill 1; sleep 60"),
        lambda: sandbox.exec(["sleep", "60"]),
        lambda: sandbox.read_file("/etc/passwd"),
        lambda: sandbox.write_file("/tmp/file", ""),
    ):
        with pytest.raises(SandboxUnavailableError):
            await call()
    outcome("`SandboxUnavailableError`")


async def test_no_shell(sandbox, outcome):
    assert (await sandbox.exec(["rm", "/bin/sh"])).success
    await sandbox.write_file("/new/folder/file", "text")
    assert await sandbox.read_file("/new/folder/file") == "text"
    outcome("Both file calls work")


@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_signal(name, outcome):
    with WaitingEval("call", samples=4) as run:
        assert run.remains()
        started = time.monotonic()
        run.signal(signal.Signals[name])
        with contextlib.suppress(AssertionError):
            support.wait_until(lambda: not run.remains(), 120)
        assert run.remains() == [], run.output
        outcome(f"Nothing left after {time.monotonic() - started:.1f} s")
