"""Faults of a Podman host that the other engines cannot have."""

import os
import shutil

import pytest

from dash_sandboxes import EngineError, SandboxLostError, SyncSandbox
from dash_sandboxes._channel import launcher
from dash_sandboxes._runtime.logs import warn_once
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


@pytest.mark.parametrize("keeper", ["", "(exec sleep 5 >&- 2>&-) &"], ids=["closed", "kept open"])
def test_a_socket_that_never_reaches_the_guest(
    busybox_image, tmp_path, monkeypatch, caplog, keeper
):
    """SELinux gives the process a dead descriptor in its place."""
    wrapper = tmp_path / "podman"
    wrapper.write_text(
        f'#!/bin/sh\ncase "$*" in *--preserve-fds*)\n{keeper}\nexec 3</dev/null;; esac\n'
        f'exec {shutil.which("podman")} "$@"\n'
    )
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(launcher, "_PASSED_SOCKET_SECONDS", 2)
    warn_once.cache_clear()
    with SyncSandbox(busybox_image) as box:
        assert box.exec("id -un", user="agent").stdout == "agent\n"
    assert caplog.text.count("did not answer on the socket") == 1
