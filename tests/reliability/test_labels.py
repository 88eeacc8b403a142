"""Labels outlive the version that wrote them, and decide what may be removed."""

import json

import pytest

from dash_sandboxes._core.cleanup import is_in_use, owner_of
from dash_sandboxes._engines.podman import inventory
from dash_sandboxes._model.engine import Identity
from dash_sandboxes._model.inventory import by_sandbox
from dash_sandboxes._runtime import reaper
from dash_sandboxes._runtime.loop import call_sync
from tests import support

V1 = json.loads((support.ROOT / "tests/fixtures/reliability/labels-v1.json").read_text())
PROJECT = "inspect-ctf-a1b2c3"


def row(name, labels=V1):
    return {"Names": [name], "Labels": labels, "Created": 1700000000, "Id": "f" * 64}


def test_labels_are_still_written_in_version_1():
    identity = Identity(name=PROJECT, task="ctf", sample="web-1", epoch="2")
    written = inventory.stored_labels(identity, "attacker", default=True, working_dir="/home/agent")
    assert written == V1 | {"dash-sandboxes.run": reaper.run_id()}
    assert set(inventory.LABEL_KEYS) == set(written)


def test_version_1_labels_are_read():
    (sandbox,) = by_sandbox("podman", [inventory.parse("container", row(f"{PROJECT}-attacker"))])
    assert [sandbox.label(key) for key in ("task", "sample", "epoch")] == ["ctf", "web-1", "2"]
    assert (sandbox.kept, owner_of(sandbox), is_in_use(sandbox)) == (False, "unknown", True)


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
        await inventory.keep(identity)
        await inventory.keep(identity)
        found = [each for each in await inventory.sandboxes() if each.name == "odd"]
        await inventory.remove(found)
        return found

    (sandbox,) = call_sync(keep_find_remove())
    assert sandbox.label("task") == "a_b=_c_"
    assert sandbox.label("sample").startswith("é __[31m_xxx")
    assert sandbox.kept
    assert not is_in_use(sandbox)
