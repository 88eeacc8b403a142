"""A tool core in a sandbox that is someone else's."""

import asyncio

import pytest

from dash_sandboxes import (
    BridgeConfig,
    ConfigError,
    NotRunningError,
    PodmanConfig,
    Sandbox,
    SandboxError,
    SyncSandbox,
    UnsupportedError,
)
from dash_sandboxes.bridge import BridgeServer
from dash_sandboxes.tools import SandboxToolCore, SandboxToolPolicy, read_ledger
from tests import support
from tests.tools.helpers import Audited


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("shared")


@pytest.fixture(scope="module")
def box(busybox_image, shared):
    service = {"image": busybox_image, "command": "sleep infinity", "network_mode": "none"}
    services = {
        "default": service | {"working_dir": "/var", "mem_limit": "200m"},
        "other": service
        | {"working_dir": "/tmp", "user": "agent", "volumes": [f"{shared}:/mnt:ro"]},
    }
    with SyncSandbox({"services": services}) as running:
        yield running


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger.jsonl"


def test_it_works_in_the_working_directory_and_leaves_the_sandbox_running(box, ledger):
    box.write_file("theirs", "from the owner")
    box.exec("ln -s /etc out")
    with SandboxToolCore(box, ledger_path=ledger) as core:
        tools = Audited(core)
        assert tools.ok("sandbox.env.dashboard")["result"]["workspace"]["status"] == "running"
        assert tools.ok("fs.read", path="theirs")["result"] == "from the owner"
        tools.ok("fs.write", path="ours", content="from the agent")
        tools.refused("path_escape", "fs.read", path="out/passwd")
        tools.refused("command_not_allowlisted", "cmd.run", argv=["sh"])
        with pytest.raises(UnsupportedError, match="no folder on the host"):
            _ = core.root
    assert box.read_file("/var/ours") == "from the agent"


def test_it_takes_one_service_and_its_user(box, ledger):
    policy = SandboxToolPolicy(allowed_commands=["sh"])
    with SandboxToolCore(box.service("other"), policy, ledger_path=ledger) as core:
        assert Audited(core).sh("echo $(id -un) $PWD") == "agent /tmp\n"


def test_it_promises_no_limit_or_environment_that_it_lacks(box, ledger):
    with SandboxToolCore(box, ledger_path=ledger) as core:
        policy = core.manifest()["policy"]
        assert (policy["memory_mb"], policy["max_environments"]) == (None, 0)
        Audited(core).refused("too_many_environments", "sandbox.env.create", name="a")
    for asked in ({"memory_mb": 1024}, {"max_environments": 1}):
        with pytest.raises(ConfigError, match=f"policy's {next(iter(asked))}"):
            SandboxToolCore(box, SandboxToolPolicy(**asked), ledger_path=ledger)


def test_environments_come_from_a_config_and_are_the_cores_to_remove(box, ledger, no_leftovers):
    policy = SandboxToolPolicy(memory_mb=64)
    with SandboxToolCore(box, policy, config=support.BUSYBOX, ledger_path=ledger) as core:
        Audited(core).ok("sandbox.env.create", name="a")
        given = Audited(core).ok("sandbox.env.resources")["result"]
        assert given["sandbox_provisioned_memory_mb"] == 200 + 64
    assert box.exec("true").success


def test_the_ledger_must_be_named_and_out_of_every_services_reach(box, shared):
    with pytest.raises(ConfigError, match="Give a ledger_path"):
        SandboxToolCore(box)
    with pytest.raises(ConfigError, match="where the agent can reach it"):
        SandboxToolCore(box, ledger_path=shared / "ledger.jsonl")


def test_a_sandbox_that_has_not_started_or_is_behind_a_bridge_is_refused(box, ledger, tmp_path):
    with pytest.raises(NotRunningError, match="has not started"):
        SandboxToolCore(Sandbox(support.BUSYBOX), ledger_path=ledger)
    with (
        BridgeServer(box, binding_dir=tmp_path, user_id="u"),
        SyncSandbox(BridgeConfig(binding_dir=tmp_path, user_id="u")) as bridged,
        pytest.raises(ConfigError, match="over a bridge"),
    ):
        SandboxToolCore(bridged, ledger_path=ledger)
    assert not ledger.exists()


async def test_a_stop_by_its_owner_is_never_the_agents_failure(busybox_image, ledger):
    policy = SandboxToolPolicy(allowed_commands=["sh"])
    async with (
        Sandbox(PodmanConfig(image=busybox_image)) as box,
        SandboxToolCore(box, policy, ledger_path=ledger) as core,
    ):
        argv = ["sh", "-c", ">began; sleep 600"]
        running = asyncio.create_task(core.call_async("cmd.run", {"argv": argv}))
        await box.exec("until [ -e began ]; do sleep 0.01; done")
        await box.stop()
        with pytest.raises(SandboxError):
            await running
        with pytest.raises(NotRunningError, match="has been stopped"):
            await core.call_async("fs.read", {"path": "began"})
    assert [line["error"] for line in read_ledger(ledger)] == ["host_failure"] * 2
