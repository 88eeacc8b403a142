"""Terminals and forwarded ports in sandboxes that are out of the ordinary."""

import asyncio
import contextlib
import sys
import tempfile

import pytest

from dash_sandboxes import (
    BridgeConfig,
    CommandTimeoutError,
    EngineError,
    Sandbox,
    SyncSandbox,
    UnsupportedError,
)
from dash_sandboxes._core.sandbox import session_of
from dash_sandboxes._runtime.loop import call
from dash_sandboxes.bridge import BridgeServer
from tests import support
from tests.channel.forwarding import connect, echoes, page, start_server
from tests.hosts.hosts import open_host

pytestmark = pytest.mark.slow


def test_the_bridge_has_neither(sync_box):
    with (
        tempfile.TemporaryDirectory() as folder,
        BridgeServer(sync_box, binding_dir=folder, user_id="one"),
        SyncSandbox(BridgeConfig(binding_dir=folder, user_id="one")) as bridged,
    ):
        with pytest.raises(UnsupportedError, match="bridge sandbox has no forward"):
            bridged.forward(80)
        with pytest.raises(UnsupportedError, match="bridge sandbox has no spawn"):
            bridged.spawn("sh", tty=True)


async def test_a_forks_pause_counts_toward_no_timeout(box):
    process = await box.spawn(["cat"])
    paused, resumed = session_of(box).paused(), False

    async def resume():
        nonlocal resumed
        await asyncio.sleep(1)
        resumed = True
        await call(paused.__aexit__(None, None, None))

    async def times_out_only_afterwards(waiting):
        with pytest.raises(CommandTimeoutError):
            await waiting
        assert resumed

    await call(paused.__aenter__())
    waits = process.stdout.readline(timeout=0.1), process.wait(0.1)
    await asyncio.gather(resume(), *map(times_out_only_afterwards, waits))
    await process.kill()


def test_connections_leave_descriptors_for_commands_and_wait_in_order(debian_image):
    service = {"image": debian_image, "network_mode": "none", "command": "sleep 1d", "init": True}
    config = {"services": {"default": service | {"ulimits": {"nofile": 128}}}}
    with SyncSandbox(config) as box, contextlib.ExitStack() as stack:
        port = box.forward(start_server(box)[1])
        clients = [stack.enter_context(connect(port, "echo")) for _ in range(700)]
        assert all(map(echoes, clients[:30]))
        assert box.exec("ulimit -n").stdout == "128\n"
        for client in clients:  # one that was overtaken would wait for ever
            assert echoes(client)
            client.close()


async def test_a_connection_cannot_say_that_the_host_failed_but_forward_can(busybox_image, caplog):
    async with Sandbox(busybox_image) as box:
        port = await box.forward(8321)
        support.podman("kill", f"{box.id}-default")
        assert page(port) is None
        assert "port 8321 was reset" in caplog.text
        with pytest.raises(EngineError, match="killed on the host"):
            await box.forward(8321)


def test_a_remote_podman(debian_image):
    suites = [support.ROOT / f"tests/channel/test_{name}.py" for name in ("terminals", "forwards")]
    with open_host("remote-4", debian_image) as host:
        flags = ["-q", "--tb=short", "-p", "no:cacheprovider", "-k", "socket"]
        host.run(sys.executable, "-m", "pytest", *suites, *flags, timeout=580)
        assert host.leftovers() == set()
