"""The bounds on a guest's memory, silence and needs. Each test has its own sandbox."""

import asyncio

import pytest

from dash_sandboxes import CommandTimeoutError, PodmanConfig, SandboxLostError, SyncSandbox
from dash_sandboxes._channel import calls, connection
from tests.channel.helpers import eventually, is_running, until_running
from tests.support import require_own_namespaces
from tests.support.guests import go_deaf


@pytest.fixture
def lone_box(debian_image):
    with SyncSandbox(PodmanConfig(image=debian_image)) as box:
        require_own_namespaces(box)
        yield box._async


async def test_the_host_keeps_its_own_deadline(lone_box, monkeypatch):
    monkeypatch.setattr(calls, "NO_RESPONSE_SECONDS", 1)
    await lone_box.exec("true")
    go_deaf(lone_box)
    with pytest.raises(CommandTimeoutError) as caught:
        await lone_box.exec("sleep 805", timeout=0.5)
    assert caught.value.reason == "no_response"
    assert not await is_running(lone_box, "sleep 805")


async def test_a_silent_guest_is_given_up_on_with_no_timeout(debian_image, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.05)
    with SyncSandbox(debian_image) as sync_box:
        box = sync_box._async
        assert (await box.exec("sleep 3; echo patient")).stdout == "patient\n"
        go_deaf(box)
        with pytest.raises(SandboxLostError, match="stopped answering"):
            await box.exec("sleep 600")
        assert (await box.exec("echo back")).stdout == "back\n"


async def test_killing_everything_leaves_the_sandbox_and_its_files(lone_box):
    await lone_box.write_file("work", "kept")
    with pytest.raises(SandboxLostError):
        await lone_box.exec("kill -9 -1; sleep 600")
    assert await lone_box.read_file("work") == "kept"


async def test_the_guest_stays_under_a_megabyte(lone_box):
    async def private_kib():
        status = await lone_box.exec("grep RssAnon /proc/$PPID/status")
        return int(status.stdout.split()[1])

    await lone_box.exec(["true", *["x" * 100_000] * 10])
    await lone_box.exec("head -c 20000000 /dev/zero")
    stuck = [
        asyncio.create_task(lone_box.exec(["sleep", "806"], input=bytes(2 << 20)))
        for _ in range(40)
    ]
    await eventually(lone_box, "[ $(pgrep -cfx 'sleep 806') = 40 ]")
    assert await private_kib() < 1000
    for task in stuck:
        task.cancel()
    await asyncio.wait(stuck)


async def test_a_flood_after_the_reply_is_discarded_at_a_capped_rate(lone_box):
    await lone_box.exec("(until [ -e go ]; do sleep .05; done; exec yes) & true", timeout=0.5)
    await lone_box.write_file("go", "")
    await until_running(lone_box, "yes")
    measure = "w() { awk '/wchar/{print $2}' /proc/$(pgrep -x yes)/io; }; t() { date +%s%N; }"
    figures = await lone_box.exec(f"{measure}; t; w; sleep 1; w; t")
    began, before, after, ended = map(int, figures.stdout.split())
    assert 0 < (after - before) / ((ended - began) / 1e9) < 5 << 20


def test_an_image_with_no_shell(scratch_image):
    with SyncSandbox(scratch_image) as box:
        assert box.exec(["/hello"]).stdout == "hello\n"
        box.write_file("new/file", "text")
        assert box.read_file("/workspace/new/file") == "text"
        assert box.exec("true").returncode == 127
