import asyncio

import pytest

from dash_sandboxes import CommandTimeoutError, PodmanConfig, Sandbox, SandboxError, SyncSandbox
from dash_sandboxes._channel import calls, connection
from dash_sandboxes._engines.podman.images import find
from dash_sandboxes._runtime.loop import call
from tests import support
from tests.channel.helpers import eventually
from tests.support.guests import go_deaf


def images():
    return set(support.podman("images", "--all", "--quiet", "--no-trunc").stdout.split())


async def test_a_fork_has_the_files_and_config_and_is_independent(busybox_image, no_leftovers):
    before = images()
    config = PodmanConfig(image=busybox_image, user="agent", env={"KEY": "value"})
    async with Sandbox(config) as box:
        await box.write_file("state", "shared")
        async with await box.fork() as twin:
            assert twin.id != box.id
            assert (
                await twin.exec("cat state; echo $KEY; id -un")
            ).stdout == "sharedvalue\nagent\n"
            await twin.write_file("state", "twin's")
            assert await box.read_file("state") == "shared"
            third = await twin.fork()
            assert await Sandbox.list_snapshots() == []
        assert await third.read_file("state") == "twin's"
        await third.stop()
    assert images() == before


async def test_what_we_assume_of_a_forks_image_is_what_podman_says(busybox_image):
    config = PodmanConfig(image=busybox_image, user="agent", env={"KEY": "value", "PATH": "/bin"})
    async with Sandbox(config) as box, await box.fork() as twin:
        assumed = twin._running.service("default").container.spec.image
        actual = await call(find(assumed.names[0]))
    for fact in ("id", "entrypoint", "command", "user", "working_dir", "healthcheck", "emptied"):
        assert getattr(assumed, fact) == getattr(actual, fact), fact
    assert assumed.environment.items() <= actual.environment.items()


def test_a_snapshot_starts_a_later_sandbox(busybox_image, no_leftovers):
    with SyncSandbox(busybox_image) as box:
        box.write_file("state", "saved")
        saved = box.snapshot("step-1")
        stats = box.stats()
        assert stats.memory_bytes > 0 and stats.pids >= 2
    assert [each.name for each in SyncSandbox.list_snapshots()] == ["step-1"]
    with SyncSandbox(saved) as later:
        assert later.read_file("state") == "saved"
    SyncSandbox.delete_snapshot(saved)
    assert SyncSandbox.list_snapshots() == []
    with pytest.raises(SandboxError, match="step-1"):
        SyncSandbox.delete_snapshot("step-1")


async def test_a_long_snapshot_costs_no_running_process(busybox_image, monkeypatch):
    monkeypatch.setattr(connection, "HEARTBEAT_SECONDS", 0.25)
    monkeypatch.setattr(calls, "NO_RESPONSE_SECONDS", 1)
    async with Sandbox(busybox_image) as box:

        async def frozen_for_long(name, *, temporary):
            """Stands in for the commit of many gigabytes: nothing is heard from the guest."""
            hear_again = go_deaf(box)
            await asyncio.sleep(4)
            hear_again()

        monkeypatch.setattr(box._session._container, "snapshot", frozen_for_long)
        server = await box.spawn(["cat"])
        timed = asyncio.create_task(box.exec("touch begun; sleep 600", timeout=2))
        await eventually(box, "test -e begun")
        await box.snapshot()
        await server.write("still here\n")
        assert await server.stdout.readline() == b"still here\n"
        with pytest.raises(CommandTimeoutError) as caught:
            await timed
        assert caught.value.reason == "command"
