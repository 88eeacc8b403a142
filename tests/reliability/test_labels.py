"""Labels outlive the version that wrote them, and decide what may be removed."""

import json

import pytest

from dash_sandboxes._engines import Identity
from dash_sandboxes._engines.podman import inventory, resources
from dash_sandboxes._runtime import reaper
from dash_sandboxes._runtime.loop import call_sync
from tests import support

V1 = json.loads((support.ROOT / "tests/fixtures/reliability/labels-v1.json").read_text())
PROJECT = "inspect-ctf-a1b2c3"


def row(name, labels=V1):
    return {"Names": [name], "Labels": labels, "Created": 1700000000, "Id": "f" * 64}


def test_labels_are_still_written_in_version_1():
    identity = Identity(name=PROJECT, task="ctf", sample="web-1", epoch="2")
    written = inventory.labels(identity, "attacker", default=True, working_dir="/home/agent")
    assert written == V1 | {"dash-sandboxes.run": reaper.run_id()}
    assert set(inventory.LABEL_KEYS) == set(written)


def test_version_1_labels_are_read():
    group = inventory.Group(PROJECT, (inventory.parse("container", row(f"{PROJECT}-attacker")),))
    assert [group.label(key) for key in ("task", "sample", "epoch")] == ["ctf", "web-1", "2"]
    assert (group.kept, group.owner, group.in_use) == (False, "unknown", True)


@pytest.mark.parametrize(
    "listed",
    [
        row("mine"),
        row(f"{PROJECT}0-attacker"),
        row(f"{PROJECT}-attacker-clone"),
        row(f"{PROJECT}-attacker", None),
        row(f"{PROJECT}-attacker", dict.fromkeys(V1, "")),
        row(f"{PROJECT}-attacker", V1 | {"dash-sandboxes.format": "2"}),
        row("..-x", V1 | {"dash-sandboxes.project": ".."}),
    ],
    ids=["labels only", "longer name", "clone", "name only", "snapshot", "later format", "path"],
)
def test_what_is_not_ours(listed):
    assert inventory.parse("container", listed) is None


def test_any_sample_id_can_be_a_label(busybox_image, no_leftovers):
    identity = Identity(name="odd", task='a,b="c"', sample="é \n\x1b[31m\0" + "x" * 10_000)

    async def keep_find_remove():
        await resources.keep(resources.run_here, identity)
        await resources.keep(resources.run_here, identity)
        groups = await inventory.find(resources.run_here, project="odd")
        await resources.remove(resources.run_here, groups)
        return groups

    (group,) = call_sync(keep_find_remove())
    assert group.label("task") == "a_b=_c_"
    assert group.label("sample").startswith("é __[31m_xxx")
    assert group.kept
    assert not group.in_use
