"""The host's files in a container: what is read-only stays so, and what cannot be used is said."""

import json
import os
import sys

import pytest

from dash_sandboxes._model.project import Mount
from tests import support
from tests.podman.support import local, one_service, running

pytestmark = [local, pytest.mark.skipif(os.geteuid() != 0, reason="only root can stage these")]


async def test_a_read_only_bind_covers_the_mounts_below_it(tmp_path):
    support.require_isolated()
    points = [tmp_path / "a b", tmp_path / "a b/deeper", tmp_path / "replaced"]
    for point in points:
        point.mkdir()
        support.run("mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", point)
        (point / "file").write_text("there\n")
    mounts = (
        Mount(type="bind", source=str(tmp_path), target="/data", read_only=True),
        Mount(type="tmpfs", target="/data/replaced"),
    )
    try:
        async with running(one_service(mounts=mounts)) as sample:
            for folder in ("/data/a b", "/data/a b/deeper"):
                assert await sample.out(f"cat '{folder}/file'") == "there"
                assert "Read-only" in (await sample.run(f"touch '{folder}/new'")).stderr
            assert await sample.out("touch /data/replaced/new; ls /data/replaced") == "new"
    finally:
        support.run("umount", *reversed(points))


PROGRAM = """
import json, logging, sys
from dash_sandboxes import SyncSandbox
logging.basicConfig(format="%(message)s")
config, script = json.loads(sys.argv[1])
for _ in range(2):
    with SyncSandbox(config) as box:
        print(box.exec(script).success)
"""
slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("user", "mode", "owner", "mounted", "script", "warning"),
    [
        ("1000", 0o600, None, "data:/data:ro", "cat /data/deep/key", "read {}/data/deep/key,"),
        ("1000", 0o644, None, "data:/data:ro", "cat /data/deep/key", None),
        pytest.param("0", 0o600, None, "data/deep/key:/key:ro", "cat /key", None, marks=slow),
        pytest.param("1000:0", 0o640, None, "data/deep/key:/key:ro", "cat /key", None, marks=slow),
        pytest.param(
            "0", 0o600, 0, "data/deep/key:/key:ro", "cat /key", "another account's", marks=slow
        ),
        pytest.param(
            "1000", 0o644, None, "data:/data", "touch /data/a", "write to {}/data,", marks=slow
        ),
    ],
)
def test_a_rootless_bind_can_be_used_or_gives_one_warning(
    unprivileged, busybox_image, user, mode, owner, mounted, script, warning
):
    folder = unprivileged.mkdtemp()
    unprivileged.run("sh", "-c", "umask 22; mkdir -p data/deep; touch data/deep/key", cwd=folder)
    (folder / "data/deep/key").chmod(mode)
    if owner is not None:
        os.chown(folder / "data/deep/key", owner, owner)
    service = {
        "image": unprivileged.load(busybox_image),
        "command": "sleep 1d",
        "init": True,
        "network_mode": "none",
        "user": user,
        "volumes": [f"{folder}/{mounted}"],
    }
    unsafe = {"unsafe_allow_writable_host_mounts": True}
    config = {"services": {"default": service}, "x-inspect_docker_sandbox": unsafe}
    done = unprivileged.run(sys.executable, "-c", PROGRAM, json.dumps([config, script]))
    assert done.stdout.split() == [str(not warning)] * 2
    said = done.stderr.splitlines()
    assert [warning.format(folder) in line for line in said] == ([True] if warning else [])
