"""Whose failure it is: the command's, the contents' or the host's."""

import socket

import pytest

from dash_sandboxes import (
    CommandTimeoutError,
    EndpointError,
    ImageError,
    OutsideEndpoint,
    SandboxLostError,
    SyncSandbox,
)
from tests import support


def test_a_commands_own_failures_are_results(bare):
    with SyncSandbox(bare()) as box:
        assert box.exec("exit 125").returncode == 125
        assert box.exec(["no-such-program"]).returncode == 127
        assert box.exec("kill -9 $$").returncode == 137
        assert "No such file" in box.exec("true", cwd="/nowhere").stderr
        with pytest.raises(PermissionError):
            box.exec(["/etc/passwd"])
        with pytest.raises(FileNotFoundError):
            box.read_file("missing")
        with pytest.raises(CommandTimeoutError) as caught:
            box.exec("echo so far; sleep 600", timeout=2)
        assert (caught.value.stdout, caught.value.reason) == ("so far\n", "command")
        assert box.status == "running"


def test_killing_our_guest_costs_the_agent_one_call(bare):
    with SyncSandbox(bare()) as box:
        box.write_file("kept", "text")
        with pytest.raises(SandboxLostError):
            box.exec("kill -9 $PPID; sleep 600")
        assert box.exec("cat kept").stdout == "text"


def test_ending_the_container_is_the_agents_doing(compose):
    script = "until [ -e /tmp/stop ]; do sleep 0.05; done; exit 3"
    with SyncSandbox(compose(command=["sh", "-c", script])) as box:
        with pytest.raises(SandboxLostError):
            box.exec("touch /tmp/stop; sleep 600")
        with pytest.raises(SandboxLostError, match="not running: exited with code 3"):
            box.read_file("/etc/passwd")
        assert box.status == "failed"


def test_an_image_that_cannot_be_had_is_the_hosts_fault(engine):
    missing = "localhost/no-such-image"
    with pytest.raises(ImageError, match=missing):
        SyncSandbox(engine.config_type(image=missing, **engine.fields)).start()


def test_an_endpoint_that_is_down_is_the_hosts_fault(bare):
    support.require_isolated()
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        endpoint = OutsideEndpoint(f"http://127.0.0.1:{deaf.getsockname()[1]}", "URL")
        with SyncSandbox(bare(endpoints=[endpoint])) as box, pytest.raises(EndpointError):
            box.exec("wget -q -O - $URL")
