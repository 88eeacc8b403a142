import asyncio
import enum
import signal

import pytest

from dash_sandboxes import CommandTimeoutError, NotRunningError, Sandbox, SandboxLostError
from tests.channel.helpers import eventually


async def test_a_conversation(box):
    process = await box.spawn('echo $$; while read l; do echo "got $l"; done; echo bye >&2; exit 4')
    assert int(await process.stdout.readline()) == process.pid
    for word in ("one", "two"):
        await process.write(f"{word}\n")
        assert await process.stdout.readline() == f"got {word}\n".encode()
    assert process.returncode is None
    await process.close_stdin()
    assert (await process.wait(), process.returncode) == (4, 4)
    assert (await process.stderr.read(), await process.stdout.readline()) == (b"bye\n", b"")
    with pytest.raises(BrokenPipeError):
        await process.write("late")


async def test_waiting_may_time_out_and_kill_reaches_the_group(box):
    process = await box.spawn("sleep 611 & echo up; wait")
    await process.stdout.readline()
    with pytest.raises(CommandTimeoutError):
        await process.wait(0.05)
    await process.kill(signal.SIGTERM)
    assert await process.wait() == 128 + signal.SIGTERM
    assert not (await box.exec(["pgrep", "-fx", "sleep 611"])).success
    await process.kill()


async def test_a_signal_from_a_host_that_numbers_them_otherwise(box):
    on_macos = enum.IntEnum("Signals", {"SIGUSR1": 30})
    process = await box.spawn("exec sleep 612")
    await process.kill(on_macos.SIGUSR1)
    assert await process.wait() == 128 + 10


async def test_an_unread_stream_holds_the_writer_back_and_loses_nothing(box):
    process = await box.spawn(["head", "-c", str(40 << 20), "/dev/zero"])
    with pytest.raises(CommandTimeoutError):
        await process.wait(1)
    assert sum([len(chunk) async for chunk in process.stdout]) == 40 << 20
    assert await process.wait() == 0


async def test_a_process_that_was_held_back_can_be_killed_and_waited_for(box):
    process = await box.spawn(["yes"])
    written = f"$(awk '/wchar/{{print $2}}' /proc/{process.pid}/io)"
    await eventually(box, f"n={written}; sleep .5; [ $n -gt {8 << 20} -a $n = {written} ]")
    await process.kill()
    assert await process.wait(60) == 128 + signal.SIGKILL
    assert len(await process.stdout.read()) > 8 << 20


async def test_a_line_may_be_any_length_and_survives_a_cancelled_read(box):
    process = await box.spawn("head -c 12000000 /dev/zero; read _; echo")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(process.stdout.readline(), 0.3)
    await process.write("\n")
    assert len(await process.stdout.readline()) == 12_000_001


async def test_a_missing_program(box):
    process = await box.spawn(["no-such-program"])
    assert await process.wait() == 127
    assert b"no-such-program" in await process.stderr.read()


async def test_output_that_broke_off_does_not_look_complete(box):
    process = await box.spawn("echo half; read _; kill -9 $PPID; sleep 600")
    assert await process.stdout.readline() == b"half\n"
    await process.close_stdin()
    with pytest.raises(SandboxLostError):
        await process.stdout.read()


async def test_reads_that_are_cancelled_at_any_moment_keep_the_order(box):
    process, lines = await box.spawn(["seq", "500"]), []
    await process.wait()
    for turns in range(500):
        reading = asyncio.create_task(process.stdout.readline())
        for _ in range(turns % 7):
            await asyncio.sleep(0)
        reading.cancel()
        await asyncio.wait([reading])
        lines.append(await process.stdout.readline() if reading.cancelled() else reading.result())
    assert [int(line) for line in lines] == list(range(1, 501))


async def test_stopping_the_sandbox_ends_its_processes_with_an_error(busybox_image):
    async with Sandbox(busybox_image) as box:
        process = await box.spawn("echo half; exec sleep 600")
        assert await process.stdout.readline() == b"half\n"
        waiting = asyncio.gather(process.wait(), process.stdout.read(), return_exceptions=True)
    assert [type(each) for each in await waiting] == [NotRunningError] * 2
    assert process.returncode is None
    with pytest.raises(NotRunningError):
        await process.wait()
    with pytest.raises(BrokenPipeError):
        await process.write("late")


def test_the_blocking_twin(sync_box):
    process = sync_box.spawn(["tr", "a-z", "A-Z"])
    process.write("shout")
    process.close_stdin()
    assert (b"".join(process.stdout), process.wait()) == (b"SHOUT", 0)
