"""Faults of the agent's and of the host's, mixed at random in real evals.

DASH_MATRIX_SAMPLES and DASH_MATRIX_SEED change the draw, and DASH_MATRIX_ONLY is a pattern for the
last fault of each sample.
"""

import json
import os
import re
from pathlib import Path

import pytest

from dash_sandboxes._engines.podman.host import find_program
from tests import support
from tests.contract.matrix import draws
from tests.contract.stores import store  # noqa: F401
from tests.support import vm

SHORT_DRAW = 10
# The engine, until a sample's fault makes it fail to start anything more in that container.
BREAKABLE = """#!/bin/sh
for word; do
    if [ -e "{folder}/broken-${{word#instance://}}" ] && echo " $* " | grep -q ' exec '; then
        echo "Error: the engine is broken" >&2
        exit 125
    fi
done
exec {program} "$@"
"""


@pytest.fixture
def setting(engine, archive, store, tmp_path, monkeypatch):  # noqa: F811
    (tmp_path / "bin").mkdir()
    fields, programs = engine.fields, ["podman", "apptainer"]
    if engine.launcher == "oci":
        programs = ["crun" if vm.SESSION else "runc"]
        fields = fields or {"runtime": str(tmp_path / "bin" / programs[0])}
    for name in filter(find_program, programs):
        wrapper = tmp_path / "bin" / name
        wrapper.write_text(BREAKABLE.format(folder=tmp_path, program=find_program(name)))
        wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return {
        "provider": engine.provider,
        "fields": fields,
        "image": engine.offer_image(archive("plain")),
        "folder": str(tmp_path),
        "store": str(store),
        "limits": engine.provider in ("podman", "oci") and has_limits(),
    }


def has_limits():
    """The samples check that they are in force before they lean on them."""
    host = json.loads(support.podman("info", "--format=json").stdout)["host"]
    return os.geteuid() == 0 or (host["cgroupVersion"] == "v2" and "XDG_SESSION_ID" in os.environ)


def run_matrix(setting, count, seed, record):
    has = {setting["provider"]} | ({"limits"} if setting["limits"] else set())
    has |= {"podman's limits"} if has >= {"podman", "limits"} else set()
    has |= {"small disk"} if "small-disk" in setting["store"] else set()
    # Of Apptainer's PID 1, which an older kernel tells only its parent.
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    has |= {"exit status"} if kernel >= (6, 15) or "localhost/" in setting["image"] else set()
    only = os.environ.get("DASH_MATRIX_ONLY", "")
    faults = [fault for fault in draws.possible(has) if re.search(only, fault.name)]
    drawn, samples = list(draws.draw(faults, count or len(faults), seed)), []
    for is_shared, at_once in ((False, 4), (True, 1)):
        if part := [each for each in drawn if each["is_shared"] == is_shared]:
            plan = Path(setting["folder"], "plan.json")
            plan.write_text(json.dumps([setting, part]))
            flags = [
                f"-Tplan={plan}",
                f"--max-samples={at_once}",
                "--log-level=error",
                "--display=none",
            ]
            task = Path(draws.__file__).with_name("task.py")
            samples += support.run_eval(task, *flags, check=False, timeout=3600).samples
    mistakes = [
        f"{sample.metadata['faults']}, bare: {sample.metadata['is_bare']}: {mistake}"
        for sample in samples
        if (mistake := draws.mistake_in(sample))
    ]
    record("samples", len(samples))
    record("voided", sum(bool(sample.error) for sample in samples))
    record("mistakes", len(mistakes))
    record("longest_call", max(sample.metadata.get("longest_call", 0) for sample in samples))
    for sample in samples:
        print(
            f"{sample.metadata.get('longest_call', 0):5.1f} s",
            *sample.metadata["faults"],
            sep=" | ",
        )
    assert not mistakes, "\n\n".join([f"With the seed {seed}:", *mistakes])
    assert len(samples) == len(drawn)


@pytest.mark.timeout(7200)
def test_a_draw(setting, request, record_property):
    count = int(os.environ.get("DASH_MATRIX_SAMPLES", SHORT_DRAW))
    seed = f"{os.environ.get('DASH_MATRIX_SEED', 1)} {request.node.callspec.id}"
    run_matrix(setting, count, seed, record_property)


@pytest.mark.slow
def test_every_fault(setting, record_property):
    run_matrix(setting, None, 0, record_property)
