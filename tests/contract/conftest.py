"""What must hold on every engine. Each test runs once for each line of `engines.ENGINES`."""

import functools
import json
import os
import re
from pathlib import Path

import pytest

from tests import support
from tests.clusters import helpers as cluster
from tests.contract.engines import ENGINES, ENGINES_IN_THE_VM, in_podmans_store
from tests.contract.images import write_archive
from tests.support import vm

# Long tests whose code another engine in CI runs too: rootless `oci`, Podman or Apptainer.
REPEATS = re.compile(
    r"(test_a_draw|test_cleanup_takes_a_kept|test_a_real_eval)\w*\[oci\]"
    r"|test_a_pause_of_the_eval\w*\[(rootless-)?oci\]"
    r"|test_forks\.py::test_(forks_are_of_one|the_pause_counts|forks_that_are|a_shell)\w*"
    r"\[(slurm|rootless-podman)[]-]"
    r"|test_each_samples_log\w*\[(?!podman)"
    r"|test_(records|changes)\.py::\w*\[(oci|rootless-podman)\]"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_ours = item.path.parent == Path(__file__).parent
        if is_ours and not vm.SESSION and REPEATS.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


def is_on_the_cluster():
    return os.environ.get("SLURM_CONF") == str(support.require_isolated() / "slurm" / "slurm.conf")


@pytest.fixture(scope="session", params=ENGINES_IN_THE_VM if vm.SESSION else ENGINES)
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    return functools.cache(lambda name: write_archive(name, folder / f"{name}.tar"))


@pytest.fixture(scope="session")
def image(engine, archive):
    return functools.cache(lambda name="plain": engine.offer_image(archive(name)))


@pytest.fixture
def bare(engine, image):
    """Makes a config that names only an image."""
    return lambda name="plain", **more: engine.config_type(
        image=image(name), **engine.fields, **more
    )


@pytest.fixture
def compose(engine, image, tmp_path):
    """Makes a config with a compose file of one service, in which "$" is only a dollar sign."""

    def write(name="plain", **keys):
        service = {"image": "replaced-by-the-config", "network_mode": "none", **keys}
        file = tmp_path / "compose.yaml"
        file.write_text(json.dumps({"services": {"default": service}}).replace("$", "$$"))
        return engine.config_type(file=file, image=image(name), **engine.fields)

    return write


@pytest.fixture
def project(engine, archive, tmp_path):
    """Every engine finds an image in this user's Podman store, by a name that a file can hold."""

    def write(name="plain", volumes=(), **services):
        usual = {
            "image": in_podmans_store(archive(name)),
            "network_mode": "none",
            "command": "sleep 1d",
            "init": True,
        }
        given = {key: usual | keys for key, keys in services.items()}
        file = tmp_path / "compose.yaml"
        text = json.dumps({"services": given, "volumes": {key: {} for key in volumes}})
        file.write_text(text.replace("$", "$$"))
        return engine.config_type(file=file, **engine.fields)

    return write


def eval_settings(config):
    """The variables that give a task in `tasks.py` this sandbox."""
    return {"CONTRACT_CONFIG": json.dumps([config.provider, config.model_dump(mode="json")])}


def leftovers():
    """What the engines themselves still have, found without our code."""
    if vm.SESSION:
        return support.leftovers() | support.apptainer_leftovers()
    return support.leftovers() | (cluster.leftovers() if is_on_the_cluster() else set())


@pytest.fixture(scope="module")
def already_there():
    """Listed once, since listing is slow in the virtual machine."""
    return leftovers()


@pytest.fixture(autouse=True)
def leaves_nothing(request, already_there):
    if request.node.get_closest_marker("clusters") and not is_on_the_cluster():
        pytest.fail("Run this through scripts/cluster, or with `make test-clusters`.")
    yield
    try:
        support.wait_until(lambda: leftovers() <= already_there, interval=0.2)
    except AssertionError:
        left = leftovers() - already_there
        already_there |= left  # so that only this test fails for them
        pytest.fail(f"Left behind: {sorted(left)}")
