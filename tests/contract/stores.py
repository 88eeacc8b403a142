"""A store of a test's own, which it may fill or damage."""

import os
import tempfile
from pathlib import Path

import pytest

from tests import support


@pytest.fixture
def store(monkeypatch):
    """Where the engine keeps its layers. It is a small disk, if the tests have one."""
    small = support.require_isolated() / "small-disk"
    folder = Path(tempfile.mkdtemp(dir=small if small.is_mount() else None))
    settings = Path(tempfile.mkdtemp(), "storage.conf")
    settings.write_text(
        f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/podman"\n'
        f'runroot = "{tempfile.mkdtemp(dir=os.environ.get("XDG_RUNTIME_DIR", "/run"))}"\n'
    )
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(settings))
    monkeypatch.setenv("APPTAINER_TMPDIR", str(folder))
    yield folder
    support.wait_until(lambda: not support.leftovers(), interval=0.2)
    support.podman("rmi", "--all", "--force", check=False)
