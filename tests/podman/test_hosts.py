"""This folder's tests again, on the other kinds of Podman that people have."""

import json
import sys
from pathlib import Path

import pytest

from tests import support
from tests.hosts.hosts import NAMES, open_host

# Attaching starts its container with the baseline's settings, which are for the default store.
# The tests of logins choose their own kinds.
OPTIONS = (
    "-q",
    "--tb=short",
    "-pno:cacheprovider",
    "-mnot slow",
    "-knot attaching and not inspects_trace and not test_login",
)


@pytest.mark.slow
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("kind", [name for name in NAMES if name != "rootful-4"])
def test_the_engine_behaves_the_same(kind):
    with open_host(kind, support.BUSYBOX) as host:
        # A remote server must see the files that tests mount.
        base = host.folder.parent if "remote" in kind else host.folder
        done = host.run(
            *(sys.executable, "-m", "pytest", Path(__file__).parent, *OPTIONS),
            f"--basetemp={base / 'pytest'}",
            env={"DASH_TEST_PODMAN": kind},
            timeout=1800,
        )
    assert " passed" in done.stdout


FORK = """
import sys
from dash_sandboxes import PodmanConfig, SyncSandbox
with SyncSandbox(PodmanConfig(file=sys.argv[1])) as box:
    box.exec("echo kept >/data/file; chown 5:6 /data /empty /data/file; chmod 750 /data /empty")
    with box.fork() as fork:
        print(fork.exec("cat /data/file; stat -c %u:%g:%a /data /empty /data/file").stdout)
"""


@pytest.mark.slow
@pytest.mark.parametrize("kind", NAMES)
def test_a_fork_has_its_volumes_with_their_owners(kind):
    service = {"image": support.BUSYBOX, "network_mode": "none", "command": "sleep 1d"}
    service |= {"init": True, "volumes": ["data:/data", "/empty"]}
    with open_host(kind, support.BUSYBOX) as host:
        file = host.folder / "compose.yaml"
        file.write_text(json.dumps({"services": {"default": service}, "volumes": {"data": {}}}))
        done = host.run(sys.executable, "-c", FORK, file)
    assert done.stdout.split() == ["kept", "5:6:750", "5:6:750", "5:6:644"]
