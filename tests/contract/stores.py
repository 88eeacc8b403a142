"""A store of a test's own, which it may fill or damage."""

import os
import tempfile
from pathlib import Path

import pytest

from tests import support

SHOW_DISK = "stat -f -c '%b %S' /"
# It is bounded all the same.
FILL = "dd if=/dev/zero bs=1M count=200"


def require_small_disk(shown):
    """`shown` is what `SHOW_DISK` printed in the sandbox whose store is about to be filled."""
    blocks, size = map(int, shown.split())
    assert blocks * size < 200_000_000, "the sandbox's layer is not on the tests' small disk"


@pytest.fixture
def store(monkeypatch):
    """Where the engine keeps its layers. It is a small disk, if the tests have one."""
    small = support.require_isolated() / "small-disk"
    folder = Path(tempfile.mkdtemp(dir=small if small.is_mount() else None))
    short_path = os.environ.get("XDG_RUNTIME_DIR", "/tmp" if os.geteuid() else "/run")
    settings = support.storage_conf(
        Path(tempfile.mkdtemp()), store=folder / "podman", run=tempfile.mkdtemp(dir=short_path)
    )
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
    monkeypatch.setenv("APPTAINER_TMPDIR", str(folder))
    assert support.podman("info", "--format={{.Store.GraphRoot}}").stdout == f"{folder}/podman\n"
    yield folder
    support.wait_until(lambda: not support.leftovers(), interval=0.2)
    support.podman("rmi", "--all", "--force", check=False)
