"""Real evals whose images come from a registry that is slow, flaky or lacking."""

import re
import threading

import pytest

from tests import support
from tests.images.conftest import ON_THE_CLUSTER, providers
from tests.images.sites import published, scores

BY_METADATA = """\
services:
  default: {image: "${SAMPLE_METADATA_IMAGE}", command: sleep 1d, network_mode: none, init: true}
"""


@providers("podman", slow=["oci", "apptainer", "slurm"])
def test_each_sample_waits_only_for_its_own_image(site, registry):
    """The first image is held back until the last has been run, and two samples' is missing."""
    pairs = published(registry, 3)
    absent = ["absent", f"{registry.address}/absent:1"]
    faults, let_through = {"image1": [503, "cut"]}, threading.Event()

    def before(path):
        name = path.split("/")[2]
        if name == "image0" and registry.is_own_layer(path):
            assert let_through.wait(120)
        if faults.get(name) and registry.is_own_layer(path):
            return faults[name].pop(0)

    registry.before = before
    (site.folder / "done").touch(0o666)
    task = site.task([pairs[0], absent, pairs[1], absent, pairs[2]], done=site.folder / "done")
    run = site.start_eval(task, "--no-fail-on-error", "--time-limit=3")
    support.wait_until(lambda: len((site.folder / "done").read_text().split()) == 2, timeout=120)
    let_through.set()
    log, output = site.finish(run)

    found = scores(log)
    assert found[0::2] == ["C"] * 3
    assert all(f"{registry.address}/absent:1" in each for each in found[1::2])
    assert not any(each.limit for each in log.samples)
    lines = [line for line in output.splitlines() if line.startswith("Images ")]
    assert all(re.match(r"Images [0-3]/4: ", line) for line in lines)
    assert sum("ould not" in line for line in lines) == 1
    assert any(f"Retrying {pairs[1][1]} in " in line for line in lines)
    assert lines[-1] == "Images 3/4: Done, but 1 failed"
    assert len(lines) < 14
    assert "Copying blob" not in output
    assert "\x1b" not in "".join(lines)


@pytest.mark.slow
def test_images_named_by_metadata_are_fetched_ahead_a_few_at_once(site, registry):
    pairs = published(registry, 9)
    (site.folder / "compose.yaml").write_text(BY_METADATA)
    under_way, most, lock = set(), [0], threading.Lock()

    def before(path):
        if registry.is_own_layer(path):
            with lock:
                under_way.add(path)
                most[0] = max(most[0], len(under_way))
            threading.Event().wait(0.7)
            under_way.discard(path)

    registry.before = before
    task = site.task(pairs, compose=site.folder / "compose.yaml")
    log, _ = site.eval(task, "--max-samples=1", "--epochs=2")
    assert scores(log) == ["C"] * 18
    assert 2 <= most[0] <= 4
    assert set(registry.pulls.values()) == {1}


@providers("podman", slow=["apptainer"])
def test_prebuilt_names_every_missing_image_before_any_sample(site):
    log, output = site.eval(
        site.task([[name, f"localhost/{name}"] for name in ("one", "two", "three")]),
        "--sandbox-prebuilt",
    )
    assert re.search(r"(?s)localhost/one.*localhost/two.*localhost/three", output)
    assert (log.status, log.samples) == ("error", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("provider", "status", "times"),
    [
        ("podman", 503, 3),
        ("podman", 429, 7),
        pytest.param("apptainer", 429, 3, marks=ON_THE_CLUSTER),
    ],
)
def test_a_registry_that_refuses_for_a_while_is_waited_for(site, registry, status, times):
    ((_, image),) = published(registry, 1)
    refusals = [status] * times
    registry.before = lambda path: refusals.pop() if refusals and "/manifests/" in path else None
    assert "Retrying" in site.images("pull", image).stdout
    assert site.names() == {image}
