"""Privileged containers, which run only in the virtual machine."""

import sys

import pytest

from tests import support
from tests.support import vm

PROGRAM = """
import sys
from dash_sandboxes import SyncSandbox
from dash_sandboxes._loading.resolve import Resolved
from dash_sandboxes._model.configs import config_type_of
from dash_sandboxes._model.project import Project, Service

for provider in ("podman", "oci"):
    keys = {"image": sys.argv[1], "idle": True, "network_mode": "host", "privileged": True}
    project = Project(services={"default": Service(name="default", **keys)})
    with SyncSandbox(Resolved(config_type_of(provider)(), project)) as box:
        done = box.exec("mount -t tmpfs tmpfs /tmp && ls /dev/fuse && grep Seccomp: /proc/1/status")
        assert done.stdout.split() == ["/dev/fuse", "Seccomp:", "0"], (provider, done)
"""


@pytest.mark.timeout(600)
@pytest.mark.parametrize("run", [support.run, vm.as_root], ids=["rootless", "rootful"])
def test_a_privileged_service_may_mount_and_has_the_hosts_devices(run):
    run("podman", "load", "--quiet", "--input", support.image_archive(support.BUSYBOX))
    run(sys.executable, "-c", PROGRAM, support.BUSYBOX, cwd=support.ROOT)
