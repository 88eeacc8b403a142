"""This folder's tests again, on the other kinds of Podman that people have."""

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
