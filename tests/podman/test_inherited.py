"""What a sandbox would take over from the account that starts it."""

import sys

import pytest

from dash_sandboxes import SyncSandbox, UnsupportedError
from tests import support
from tests.podman.support import local

PROGRAM = f"""
import logging, dash_sandboxes
logging.basicConfig()
with dash_sandboxes.SyncSandbox("{support.BUSYBOX}") as box:
    print(box.exec("ulimit -t").stdout)
"""


@local
def test_a_limit_of_the_shells_is_warned_of(busybox_image):
    done = support.run("prlimit", "--cpu=600", sys.executable, "-c", PROGRAM)
    assert done.stdout.strip() == "600"
    assert "limited to 600 s of CPU time" in done.stderr


def test_a_hardened_user_mapping_is_not_dropped_silently(busybox_image, monkeypatch):
    monkeypatch.setenv("PODMAN_USERNS", "auto")
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    with pytest.raises(UnsupportedError, match="`userns` setting, auto"):
        SyncSandbox(busybox_image).start()


@local
def test_the_accounts_own_groups_may_be_asked_for(busybox_image):
    service = {"image": busybox_image, "network_mode": "none", "command": "sleep 1d"}
    with SyncSandbox({"services": {"default": service | {"group_add": ["keep-groups"]}}}) as box:
        assert box.exec("id -un", user="agent").stdout == "agent\n"
