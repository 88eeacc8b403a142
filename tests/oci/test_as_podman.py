"""It takes what the podman provider takes, to the same effect, or refuses a key by name."""

import json
import sys

import pytest

from dash_sandboxes import OciConfig, PodmanConfig, SyncSandbox, UnsupportedError
from dash_sandboxes._engines import first_process, name_files, oci, refusals, worker
from dash_sandboxes._engines.podman import builds, image_store, limits, networks
from dash_sandboxes._model import project
from dash_sandboxes.tools import SandboxToolCore
from tests import support
from tests.clusters.helpers import cli, compose, doctor
from tests.hosts.hosts import open_host
from tests.support.fields import FOR_THE_CALLER, unread_fields

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "names",
    ["keys defaults", pytest.param("as_docker binds containers inherited startup", marks=SLOW)],
)
def test_the_podman_engines_own_tests_pass(names):
    files = [f"tests/podman/test_{name}.py" for name in names.split()]
    options = ("-q", "--tb=short", "-pno:cacheprovider", "-mnot slow")
    env = {"DASH_TEST_PROVIDER": "oci"}
    done = support.run(sys.executable, "-m", "pytest", *options, *files, env=env, cwd=support.ROOT)
    assert " passed" in done.stdout


def test_its_config_has_podmans_fields():
    assert OciConfig().model_dump() == PodmanConfig().model_dump()


def test_no_field_of_a_project_goes_unread():
    shared = (name_files, refusals, first_process)
    borrowed = (builds, image_store, limits, networks.sysctls_of)
    unread = unread_fields([oci, worker], [*shared, *borrowed], refused=[project.Gpus])
    assert unread == FOR_THE_CALLER


REFUSED = {
    "gpus": "all",
    "userns_mode": "keep-id",
    "pid": "host",
    "ipc": "container:other",
    "runtime": "runsc",
    "devices": ["nvidia.com/gpu=0"],
    "group_add": ["keep-groups"],
    "security_opt": ["label=type:special_t"],
    "network_mode": "container:other",
}


def test_what_needs_podman_itself_is_refused_by_name(tmp_path):
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps(compose(support.BUSYBOX, **REFUSED)))
    with pytest.raises(UnsupportedError, match="use the podman provider") as caught:
        SyncSandbox(OciConfig(file=file)).start()
    checked = cli("check", "--provider=oci", file, check=False)
    assert checked.returncode == 1
    for key in REFUSED:
        assert f"- {key}" in str(caught.value)
        assert key in checked.stdout


def test_doctor_starts_sandboxes_and_leaves_nothing(no_leftovers):
    code, checks = doctor("oci")
    statuses = {check["name"]: check["status"] for check in checks}
    assert (code, statuses["sandbox"], statuses["networks"]) == (0, "ok", "ok")
    assert "skip" not in statuses.values()


def test_a_remote_podman_is_refused_with_the_remedy():
    program = "import dash_sandboxes as d; d.SyncSandbox(d.OciConfig(image='localhost/x')).start()"
    with open_host("remote-4") as host:
        done = host.run(sys.executable, "-c", program, check=False)
    assert "Podman here is remote.\nUse the podman provider." in done.stderr


ON_VFS = """
import sys
from dash_sandboxes import OciConfig, SyncSandbox
with SyncSandbox(OciConfig(image=sys.argv[1])) as box:
    assert box.exec("rm /bin/vi; echo kept >file").success
    saved = box.snapshot()
with SyncSandbox(OciConfig(image=saved.image)) as later, later.fork() as fork:
    assert fork.exec("cat file; ls /bin/vi").stdout == "kept\\n"
"""


def test_a_store_that_copies_its_images_serves_too(unprivileged):
    """It is what a rootless Podman 4.3 chooses by itself."""
    folder = unprivileged.mkdtemp()
    settings = support.storage_conf(
        folder, store=folder / "store", run=folder / "run", driver="vfs"
    )
    env = {"CONTAINERS_STORAGE_CONF": settings, "XDG_RUNTIME_DIR": folder}
    unprivileged.podman("load", "--input", support.image_archive(support.BUSYBOX), env=env)
    unprivileged.run(sys.executable, "-c", ON_VFS, support.BUSYBOX, env=env)
    assert (folder / "store/vfs").exists()


def test_a_tool_core_forks_its_environments(tmp_path, no_leftovers):
    with SandboxToolCore(tmp_path / "root", config=OciConfig(image=support.BUSYBOX)) as core:
        for name, arguments in [
            ("fs.write", {"path": "note", "content": "in the workspace"}),
            ("sandbox.env.create", {"name": "main"}),
            ("sandbox.env.file_put", {"name": "main", "path": "made", "content": ""}),
            ("sandbox.env.fork", {"source": "main", "child": "copy"}),
            ("sandbox.env.run", {"name": "copy", "argv": ["ls"]}),
        ]:
            assert (reply := core.call(name, arguments))["ok"], reply
        assert "made" in json.dumps(reply)
        assert support.oci_leftovers()
    assert (tmp_path / "root" / "note").read_text() == "in the workspace"
