"""Sandboxes under Debian's SELinux policy. `make test-selinux` runs these."""

import json
import os
import sys
from pathlib import Path

import pytest

from dash_sandboxes import PodmanConfig, SyncSandbox
from tests import support
from tests.support import vm

MODE = Path("/sys/fs/selinux/enforce")
SHOW_LABEL = "cat /proc/self/attr/current"

pytestmark = pytest.mark.skipif(not MODE.exists(), reason="needs the machine that has SELinux")


@pytest.fixture(autouse=True)
def is_enforcing():
    assert MODE.read_text() == "1"


def test_a_confined_sandbox_answers(busybox_image, caplog):
    with SyncSandbox(PodmanConfig(image=busybox_image)) as box:
        box.write_file("note", "text")
        assert box.exec("cat note").stdout == "text"
        assert ":container_t:" in box.exec(SHOW_LABEL).stdout
    # With no session the caller is a system service, whose socket the policy withholds.
    assert ("did not answer on the socket" in caplog.text) == (vm.SESSION == "batch")


def test_doctor_passes(busybox_image):
    env = {"DASH_SANDBOXES_IMAGE": busybox_image}
    report = json.loads(support.run("dash-sandboxes", "doctor", "--json", env=env).stdout)
    found = {check["name"]: check for check in report["checks"]}
    assert found["SELinux"]["detail"].startswith("enforcing")
    assert found["name lookup"]["status"] == "ok"


def test_binds_and_file_secrets_are_readable_and_keep_their_labels(busybox_image, tmp_path):
    data, token = tmp_path / "data", tmp_path / "token"
    data.mkdir()
    (data / "file").write_text("data ")
    token.write_text("token")
    labels = [os.getxattr(path, "security.selinux") for path in (data, token)]
    service = {
        "image": busybox_image,
        "command": "sleep 1d",
        "network_mode": "none",
        "volumes": ["./data:/data:ro"],
        "secrets": ["token"],
    }
    file = tmp_path / "compose.yaml"
    project = {"services": {"default": service}, "secrets": {"token": {"file": "./token"}}}
    file.write_text(json.dumps(project))

    plain = ["run", "--rm", "--network=none", f"--volume={data}:/data:ro", busybox_image]
    assert (
        "can't open '/data/file'" in support.podman(*plain, "cat", "/data/file", check=False).stderr
    )
    with SyncSandbox(PodmanConfig(file=file)) as box:
        assert box.exec("cat /data/file /run/secrets/token").stdout == "data token"
    assert [os.getxattr(path, "security.selinux") for path in (data, token)] == labels


@pytest.fixture
def folder_with_no_labels():
    """As on NFS, all its files have one label, which cannot be changed."""
    options = "context=system_u:object_r:nfs_t:s0,mode=1777"
    vm.as_root("mount", "-t", "tmpfs", "-o", options, "tmpfs", "/mnt")
    yield "/mnt"
    vm.as_root("umount", "--lazy", "/mnt")


def test_a_cache_that_takes_no_labels(busybox_image, folder_with_no_labels):
    program = f"""if True:
        from dash_sandboxes import PodmanConfig, SyncSandbox
        with SyncSandbox(PodmanConfig(image={busybox_image!r})) as box:
            print(box.exec({SHOW_LABEL!r}).stdout)
    """
    done = support.run(sys.executable, "-c", program, env={"XDG_CACHE_HOME": folder_with_no_labels})
    assert ":container_t:" in done.stdout
