import pytest

from tests import support
from tests.support.fuzz import FUZZ_SCALE


def pytest_configure():
    try:
        from hypothesis import HealthCheck, settings
    except ImportError:  # the peers' environments have none
        return
    settings.register_profile(
        "ours",
        max_examples=support.fuzz_rounds(100),
        derandomize=FUZZ_SCALE == 1,
        database=None,
        deadline=None,
        print_blob=True,
        suppress_health_check=[HealthCheck.too_slow],
    )
    settings.load_profile("ours")


@pytest.fixture(scope="session")
def private_network():
    """For tests that make networks or listen on ports."""
    support.require_isolated()


@pytest.fixture(scope="session")
def busybox_image():
    support.require_isolated()
    return support.BUSYBOX


@pytest.fixture(scope="session")
def debian_image():
    support.require_isolated()
    return support.DEBIAN


@pytest.fixture(scope="session")
def scratch_image():
    support.require_isolated()
    return support.SCRATCH


@pytest.fixture(scope="session")
def unprivileged():
    return support.UnprivilegedUser()


@pytest.fixture
def no_leftovers():
    """Fail if the test leaves a container, network or volume behind."""
    before = support.leftovers()
    yield
    assert support.leftovers() - before == set()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(support.ROOT / "tests" / "clusters"):
            item.add_marker(pytest.mark.clusters)
        if item.path.is_relative_to(support.ROOT / "tests" / "vm"):
            item.add_marker(pytest.mark.vm)
        if getattr(getattr(item, "obj", None), "is_hypothesis_test", False):
            item.add_marker(pytest.mark.fuzz)
