"""What needs systemd, cgroup v2, rootless networks or Docker. `make test-vm` runs it."""

import pytest

from tests import support
from tests.support import vm


@pytest.fixture(scope="session", autouse=True)
def in_the_machine():
    if vm.SESSION is None:
        pytest.fail("Run this through scripts/vm, or with `make test-vm`.")


@pytest.fixture(scope="session")
def docker():
    """Starts Docker with the busybox image, and gives a function that runs its CLI."""

    def cli(*args, **options):
        return support.run("docker", *args, **options)

    vm.as_root("systemctl", "start", "docker")
    cli("load", "--quiet", "--input", support.image_archive(support.BUSYBOX))
    return cli
