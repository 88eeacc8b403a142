"""`run_process` and `Child`, on real processes."""

import asyncio
import contextlib
import logging
import os
import signal
import threading

import psutil
import pytest

from dash_sandboxes._errors import EngineError
from dash_sandboxes._runtime.processes import Child, require_program, run_process
from dash_sandboxes._runtime.redact import hiding
from dash_sandboxes._runtime.spawning import spawn
from dash_sandboxes._runtime.trace import TRACE
from tests import support
from tests.support.owners import Owner, is_running

pytestmark = pytest.mark.timeout(120)


def sh(script, **options):
    return run_process("sh", "-c", script, **options)


async def started(script, **options):
    """The task that runs `script`, and the pids that it printed first."""
    lines = asyncio.Queue()
    task = asyncio.create_task(sh(script, on_line=lines.put_nowait, **options))
    return task, [int(pid) for pid in (await lines.get()).split()]


@pytest.mark.parametrize("has_pidfd", [True, False])
async def test_the_result_holds_the_code_and_both_streams(monkeypatch, has_pidfd):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    result = await sh(r"printf 'out\377'; echo err >&2; exit 3")
    assert (result.returncode, result.stdout, result.error_text) == (3, "out\ufffd", "err")
    assert (await sh("kill -9 $$")).error_text == "exit code -9"


async def test_a_process_gets_no_stdin_folder_or_session_of_ours():
    result = await sh("cat; echo $PWD $WORD $(($(cut -d' ' -f6 /proc/$$/stat) - $$))")
    assert result.stdout == "/ 0\n"
    assert (await sh("echo $PWD $WORD", cwd="/tmp", env={"WORD": "x"})).stdout == "/tmp x\n"


async def test_output_larger_than_a_pipe_arrives_whole_and_no_descriptor_stays():
    await sh("true")
    before = psutil.Process().num_fds()
    result = await sh("head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2")
    assert (len(result.stdout), len(result.stderr)) == (3_000_000, 3_000_000)
    assert psutil.Process().num_fds() <= before


async def test_a_daemon_that_holds_the_pipes_does_not_hold_the_call():
    daemon = int((await sh("sleep 600 & echo $!")).stdout)
    assert is_running(daemon)
    os.kill(daemon, signal.SIGKILL)


async def test_a_daemon_that_writes_faster_than_we_read_does_not_hold_the_loop():
    def slow_reader(line):
        pass

    script = "yes $(printf %0200d 0) & sleep 0.1"
    with hiding((f"NAME_{number}", f"secret-{number}") for number in range(300)):
        assert (await sh(script, on_line=slow_reader)).ok


async def test_a_program_that_cannot_start_is_the_hosts_failure(tmp_path):
    with pytest.raises(EngineError, match=r"Cannot run .*No such file"):
        await run_process(str(tmp_path / "missing"))
    with pytest.raises(EngineError, match=r"not installed, or not on PATH\.\nInstall it"):
        require_program("dash-sandboxes-missing", "Install it.")


async def test_lines_arrive_in_order_before_the_result_whatever_the_listener_raises():
    lines = []

    def listen(line):
        lines.append(line)
        raise BrokenPipeError

    assert (await sh(r"printf 'a\r\nb'; sleep 0.05; printf 'c\nlast'", on_line=listen)).ok
    assert lines == ["a", "bc", "last"]


async def test_a_line_without_end_is_cut():
    lines = []
    await sh("head -c 5000000 /dev/zero | tr '\\0' x; echo; echo next", on_line=lines.append)
    assert (len(lines[0]) <= 128 << 10, lines[1:]) == (True, ["next"])


async def test_secrets_stay_out_of_lines_errors_and_the_trace(caplog):
    lines = []
    with hiding([("TOKEN", "hunter2 'x'")]), caplog.at_level(TRACE, "dash_sandboxes.trace"):
        argv = ["sh", "-c", 'echo "$0"; echo "$0" >&2; sleep $1', "hunter2 'x'"]
        result = await run_process(*argv, "0", on_line=lines.append)
        assert (lines, result.error_text) == (["${TOKEN}"], "${TOKEN}")
        with pytest.raises(EngineError, match=r"TOKEN.* did not finish in 0.01 s"):
            await run_process(*argv, "600", timeout=0.01)
    assert "TOKEN" in caplog.text
    assert "hunter2" not in caplog.text + repr(result)
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize("traps", ["", "trap '' TERM;"], ids=["obedient", "stubborn"])
async def test_a_cancellation_ends_the_whole_group(traps):
    task, (leader, member) = await started(f"{traps} sleep 600 & echo $$ $!; wait")
    while not task.done():
        task.cancel()
        await asyncio.sleep(0.01)
    assert task.cancelled()
    assert not psutil.pid_exists(leader)
    support.wait_until(lambda: not is_running(member))


async def test_on_cancel_comes_before_any_signal():
    seen = []

    async def gently():
        await asyncio.sleep(0.02)
        seen.append(is_running(pid))

    task, (pid,) = await started("echo $$; exec sleep 600", on_cancel=gently)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (seen, is_running(pid)) == ([True], False)


async def test_a_start_that_is_held_up_blocks_nothing_and_can_be_cancelled():
    release = threading.Event()

    class SlowPath:
        def __fspath__(self):
            release.wait(60)
            return "true"

    held = spawn([SlowPath()])
    task = asyncio.create_task(run_process("sleep", "70010"))
    await asyncio.sleep(0.02)
    task.cancel()
    await asyncio.sleep(0.02)
    assert not held.done()
    release.set()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert held.result().wait() == 0
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error):
            assert child.cmdline() != ["sleep", "70010"]


async def test_a_child_runs_until_it_is_ended():
    child = await Child.start(["sleep", "600"])
    assert (await child.exits_within(0.01), child.returncode) == (False, None)
    await child.end()
    await child.end()
    assert (await child.result()).returncode == -signal.SIGTERM


@pytest.mark.parametrize("ends_with_us", [True, False])
def test_only_a_process_that_ends_with_us_is_ended_by_our_death(tmp_path, ends_with_us):
    program = f"""
        import queue, threading
        from dash_sandboxes._runtime.loop import call_sync
        from dash_sandboxes._runtime.processes import run_process
        lines = queue.Queue()
        script = "sleep 0.2; echo $$; exec sleep 600"
        work = run_process("sh", "-c", script, on_line=lines.put, ends_with_us={ends_with_us})
        threading.Thread(target=call_sync, args=[work]).start()
        print(lines.get())
    """
    with Owner(program, env={"XDG_STATE_HOME": tmp_path}) as owner:
        pid = int(owner.printed[0])
    assert is_running(pid) != ends_with_us
    if not ends_with_us:
        os.kill(pid, signal.SIGKILL)
