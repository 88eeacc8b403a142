"""What a kept sandbox has on disk. A fixture is never edited: a new version gets a new folder."""

import json
import shutil

from dash_sandboxes._engines.oci import folders
from tests import support
from tests.clusters.helpers import cli, listed

FIXTURE = support.ROOT / "tests/fixtures/oci/sandbox-v1"
NAME, RUN = "shout-i0123456789abcdef", "0123456789ab-ba9876543210-4026531836-4242-123456-abcdef"


def test_a_sandbox_of_the_first_format_is_listed_read_and_removed(tmp_path, no_leftovers):
    folder = shutil.copytree(FIXTURE, tmp_path / "home" / f"{NAME}@{RUN}")
    folders.make_known(folder.parent)

    sandbox = listed("--provider=oci")[NAME]
    assert [sandbox[key] for key in ("task", "sample", "epoch", "kept")] == [
        "shout",
        "7",
        "1",
        True,
    ]
    assert sandbox["containers"] == [
        {"name": f"{NAME}-default", "service": "default", "state": "exited"}
    ]
    (container,) = folders.containers_in(folder)
    stored = json.loads((container / "launch.json").read_text())
    assert {"format": 1, **vars(folders.Launch.read(container))} == stored

    assert NAME in cli("clean", "--kept", "--provider=oci").stdout
    assert not folder.exists()
