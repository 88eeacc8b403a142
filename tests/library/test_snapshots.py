import asyncio

import pytest

from dash_sandboxes import (
    CommandTimeoutError,
    ImageError,
    OciConfig,
    PodmanConfig,
    Sandbox,
    SandboxError,
    SyncSandbox,
)
from dash_sandboxes._channel import calls, connection
from dash_sandboxes._engines.podman import snapshots
from dash_sandboxes._engines.podman.images import find
from dash_sandboxes._runtime.loop import call, call_sync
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
    assert SyncSandbox.list_snapshots() == [saved]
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


def test_a_snapshot_warns_of_the_volumes_that_it_leaves_out(busybox_image, caplog):
    service = {"image": busybox_image, "command": "sleep 1d", "network_mode": "none"}
    with SyncSandbox({"services": {"default": service | {"volumes": ["/repo"]}}}) as box:
        box.fork().stop()
        assert not caplog.messages
        box.delete_snapshot(box.snapshot())
    assert ["leaves out its volumes (/repo)" in each for each in caplog.messages] == [True]


@pytest.mark.parametrize("name", ["step-2", "Step_2"])
def test_a_snapshots_name_in_place_of_an_image_is_told_apart(
    busybox_image, name, tmp_path, monkeypatch
):
    blocked = tmp_path / "registries.conf"
    blocked.write_text('[[registry]]\nlocation = "docker.io"\nblocked = true\n')
    monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(blocked))
    with SyncSandbox(busybox_image) as box:
        saved = box.snapshot(name)
    with pytest.raises(ImageError, match=f"'{name}' is the name of a snapshot"):
        SyncSandbox(name).start()
    SyncSandbox.delete_snapshot(saved)


def test_forks_share_one_commit_which_goes_with_the_last(busybox_image):
    before = images()
    with SyncSandbox(busybox_image) as box:
        assert box.forks(0) == []
        with pytest.raises(ValueError, match="-1 forks"):
            box.forks(-1)
        forks = box.forks(3)
    for each in forks:
        assert len(images() - before) == 1
        assert each.exec("true").success
        each.stop()
    assert images() == before


@pytest.mark.parametrize(
    ("config_type", "most_layers", "depth"),
    [
        (PodmanConfig, 2, 4),
        pytest.param(PodmanConfig, None, 135, marks=pytest.mark.slow),
        pytest.param(OciConfig, None, 135, marks=pytest.mark.slow),
    ],
)
def test_a_chain_of_forks_reaches_any_depth(
    busybox_image, monkeypatch, config_type, most_layers, depth
):
    if most_layers:
        monkeypatch.setattr(snapshots, "_MOST_LAYERS", most_layers)
    before, box = images(), SyncSandbox(config_type(image=busybox_image))
    box.start()
    box.exec("rm /bin/vi")
    for step in range(depth):
        with box:
            box.exec(f"echo {step} >>steps")
            box = box.fork()
    with box:
        assert box.exec("wc -l <steps; ls /bin/vi").stdout == f"{depth}\n"
        image = call_sync(find(box._session._container.spec.image.id))
        assert image.depth <= snapshots._MOST_LAYERS
    assert images() == before
