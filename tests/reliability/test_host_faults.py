"""Faults of a Podman host that the other engines cannot have."""

import pytest

from dash_sandboxes import EngineError, SandboxLostError, SyncSandbox
from dash_sandboxes._channel import launcher
from dash_sandboxes._engines.podman import checks
from dash_sandboxes._runtime.logs import warn_once
from dash_sandboxes._runtime.loop import call_sync
from tests import support


def test_a_service_that_the_host_kills_voids_calls_to_the_others(busybox_image):
    service = {"image": busybox_image, "network_mode": "none", "command": "sleep 1d", "init": True}
    with SyncSandbox({"services": dict.fromkeys(("default", "db", "victim"), service)}) as box:
        support.require_own_namespaces(box.service("victim"))
        with pytest.raises(SandboxLostError, match="exited with code 137"):
            box.service("victim").exec("kill -9 $(pidof sleep); sleep 60")
        assert box.exec("false").returncode == 1
        support.podman("kill", f"{box.id}-db")
        with pytest.raises(EngineError, match="db was killed on the host"):
            box.exec("false")


# Podman 4 may keep no record of a `stop` that is obeyed at once, so that takes our own init.
@pytest.mark.parametrize(("verb", "init"), [(["kill"], False), (["stop", "--time=5"], True)])
def test_the_host_ends_a_main_process_that_could_have_ended_by_itself(busybox_image, verb, init):
    script = "trap 'exit 0' TERM; while :; do sleep .1; done"
    service = {"image": busybox_image, "network_mode": "none", "command": ["sh", "-c", script]}
    with SyncSandbox({"services": {"default": service | {"init": init}}}) as box:
        support.podman(*verb, f"{box.id}-default")
        with pytest.raises(EngineError, match="killed on the host"):
            box.exec("true")


@pytest.fixture
def withhold_sockets(tmp_path, monkeypatch):
    """SELinux gives the process a dead descriptor in the socket's place."""

    def withhold(keeper=""):
        script = f'case "$*" in *--preserve-fds*)\n{keeper}\nexec 3</dev/null;; esac'
        monkeypatch.setenv("PATH", support.wrap_podman(tmp_path, script))

    return withhold


@pytest.mark.parametrize("keeper", ["", "(exec sleep 5 >&- 2>&-) &"], ids=["closed", "kept open"])
def test_a_socket_that_never_reaches_the_guest(
    busybox_image, withhold_sockets, monkeypatch, caplog, keeper
):
    withhold_sockets(keeper)
    monkeypatch.setattr(launcher, "_PASSED_SOCKET_SECONDS", 2)
    warn_once.cache_clear()
    with SyncSandbox(busybox_image) as box:
        assert box.exec("id -un", user="agent").stdout == "agent\n"
    assert caplog.text.count("did not answer on the socket") == 1


def test_doctor_does_not_fail_such_a_host(withhold_sockets):
    support.require_isolated()
    withhold_sockets()
    found = {check.name: check for check in call_sync(checks.run_checks())}
    assert found["default network"].status == "ok"
