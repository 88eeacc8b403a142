import os

import pytest

from tests import support
from tests.clusters.helpers import archive_of, leftovers


@pytest.fixture(scope="session", autouse=True)
def on_the_test_cluster():
    """These tests cancel jobs and remove sandboxes, so they never run on a cluster of yours."""
    expected = support.require_isolated() / "slurm" / "slurm.conf"
    if os.environ.get("SLURM_CONF") != str(expected) or os.geteuid() == 0:
        pytest.fail("Run this through scripts/cluster, or with `make test-clusters`.")


@pytest.fixture(scope="session")
def busybox():
    return archive_of(support.BUSYBOX)


@pytest.fixture(scope="session")
def debian():
    return archive_of(support.DEBIAN)


@pytest.fixture(scope="session")
def busybox_in_podman(unprivileged):
    return unprivileged.load(support.BUSYBOX)


@pytest.fixture
def nothing_left():
    """Fail if the test leaves a job, an instance, a sample's folder or a record."""
    before = leftovers()
    yield
    support.wait_until(lambda: leftovers() <= before, interval=0.2)
