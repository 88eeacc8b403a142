import pytest

from tests.images.sites import open_site
from tests.support.registry import open_registry

ON_THE_CLUSTER = pytest.mark.clusters


@pytest.fixture
def registry(tmp_path_factory):
    with open_registry(tmp_path_factory.mktemp("registry")) as opened:
        yield opened


@pytest.fixture
def provider():
    return "podman"


@pytest.fixture
def site(provider, registry):
    with open_site(provider, registry) as opened:
        yield opened


def providers(*names, slow=()):
    """Those in `slow` run only under `make test-all`."""

    def marks(name):
        on_cluster = [ON_THE_CLUSTER] if name in ("apptainer", "slurm") else []
        return on_cluster + [pytest.mark.slow] * (name in slow)

    cases = [pytest.param(name, marks=marks(name)) for name in (*names, *slow)]
    return pytest.mark.parametrize("provider", cases)
