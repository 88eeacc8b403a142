"""Networks of our own. A test that asks for `projects` runs on every engine."""

import functools
import re
from pathlib import Path

import pytest

from tests import support
from tests.contract.conftest import engine, leftovers  # noqa: F401
from tests.networks.helpers import Projects, gateways
from tests.networks.outside import make_outside
from tests.networks.servers import Internet

IMAGES = {"busybox": support.BUSYBOX, "debian": support.DEBIAN}

# The gateway is the same on every engine, so CI runs only these on all but rootful Podman.
ON_EVERY_ENGINE = re.compile(
    r"cybench.*\[(?!rootless-oci)|test_services.*\[(apptainer|oci)|large_bodies.*\[slurm-http\]"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_ours = item.path.parent == Path(__file__).parent and "projects" in item.fixturenames
        is_other = item.get_closest_marker("clusters") or "[oci" in item.nodeid
        is_repeat = is_other and not ON_EVERY_ENGINE.search(item.nodeid)
        if is_ours and is_repeat:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def internet(tmp_path_factory):
    make_outside()
    with Internet(tmp_path_factory.mktemp("sites")).serving() as running:
        yield running


@pytest.fixture(scope="session")
def image():
    """Every engine finds it in this user's Podman store."""

    @functools.cache
    def offered(name):
        if support.podman("image", "exists", IMAGES[name], check=False).returncode:
            support.podman("load", "--input", support.image_archive(IMAGES[name]))
        return IMAGES[name]

    return offered


@pytest.fixture(scope="module")
def projects(engine, image, tmp_path_factory):  # noqa: F811
    before = leftovers()
    yield Projects(engine, image, tmp_path_factory)
    support.wait_until(lambda: leftovers() <= before and not gateways(), interval=0.2)
