"""`changes()` and `disk_bytes` on each kind of store, against what the sandbox itself sees."""

import os
import random
import tempfile
from pathlib import Path

import pytest

from dash_sandboxes import OciConfig, PodmanConfig, SyncSandbox
from tests import support
from tests.networks.helpers import output
from tests.podman.support import local

PATHS = [
    f"/t/{a}{b}{c}" for a in "ab" for b in ("", "/c", "/d") for c in ("", "/e", "/f") if b or not c
]
TREE = (
    "mkdir -p /t/a/c /t/a/d /t/b/c; for f in a/c/e a/c/f a/d/e b/c/e b/d; do echo $f >/t/$f; done"
)
STEPS = [
    *("rm -r {0}", "mkdir -p {0}", "rm -r {0}; mkdir {0}", "mv -T {0} {1}", "touch {0}"),
    *("echo {1} >{0}", "chmod 700 {0}", "chown -h 5 {0}", "ln -sfn nowhere {0}", "ln {0} {1}"),
]
SHOW = """for p in $(find /t); do
echo $p $(stat -c '%f %u' $p; readlink $p || { [ ! -f $p ] || cat $p; }); done"""


def options_of(store):
    if store == "fuse":
        return f'mount_program = "{support.conda_tool("apptainer", "fuse-overlayfs")}"'
    return 'mountopt = "metacopy=on"' if store == "metacopy" else ""


@pytest.fixture
def use_store(monkeypatch):
    def use(store):
        if store in ("fuse", "metacopy") and os.geteuid():
            pytest.skip("only root can mount it here")
        support.require_isolated()
        folder = Path(tempfile.mkdtemp())
        settings = support.storage_conf(
            folder,
            store=folder / "store",
            run=tempfile.mkdtemp(dir="/tmp" if os.geteuid() else "/run"),
            driver="vfs" if store == "vfs" else "overlay",
            overlay_options=options_of(store),
        )
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
        support.podman("load", "--input", support.image_archive(support.BUSYBOX))

    return use


def seen_inside(box):
    return dict(line.partition(" ")[::2] for line in output(box, SHOW).splitlines())


def differences(then, now):
    kinds = {path: "changed" for path in then.keys() & now.keys() if then[path] != now[path]}
    kinds |= dict.fromkeys(now.keys() - then.keys(), "added")
    return kinds | dict.fromkeys(then.keys() - now.keys(), "deleted")


@local
@pytest.mark.fuzz
@pytest.mark.parametrize(
    ("config_type", "store"),
    [
        (OciConfig, "overlay"),
        pytest.param(OciConfig, "vfs", marks=pytest.mark.slow),
        *(
            pytest.param(PodmanConfig, store, marks=pytest.mark.slow)
            for store in ("overlay", "metacopy", "fuse", "vfs")
        ),
    ],
)
def test_random_work_is_listed_as_the_sandbox_sees_it(use_store, config_type, store):
    use_store(store)
    draw = random.Random(support.FUZZ_SEED)
    with SyncSandbox(config_type(image=support.BUSYBOX)) as box:
        output(box, TREE)
        image = box.snapshot().image
    for _ in range(support.fuzz_rounds(3)):
        with SyncSandbox(config_type(image=image)) as box:
            mounted = output(box, "grep ' / ' /proc/mounts")
            assert store not in ("fuse", "metacopy") or store in mounted
            at_first, done = seen_inside(box), []
            for _ in range(8):
                done += [draw.choice(STEPS).format(*draw.sample(PATHS, 2)) for _ in range(3)]
                box.exec("\n".join(done[-3:]))
                listed = {change.path: change.kind for change in box.changes()}
                assert listed == differences(at_first, seen_inside(box)), done
            output(box, "dd if=/dev/zero of=/large bs=1M count=8")
            size = box.record().services["default"].disk_bytes
            assert size == pytest.approx(8 << 20, rel=0.1)
