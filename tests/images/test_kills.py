"""SIGKILL in the middle of each change to a store, of our process and of the engine's with it."""

import contextlib
import random
import sys
import time

import psutil
import pytest

from tests import support
from tests.images.conftest import providers
from tests.images.sites import BUDGET, published
from tests.support.owners import signal_all

READ_MARKS = """
import sys
from dash_sandboxes import SyncSandbox
from dash_sandboxes._model.configs import config_type_of
for image in sys.argv[2:]:
    with SyncSandbox(config_type_of(sys.argv[1])(image=image)) as box:
        print(box.read_file("/mark"), box.stat("/filler").size)
"""
SIZE = 6 << 20
WORDS = {"pull": {"pull", "build"}, "evict": {"rmi", "-rf"}, "import": {"load", "build"}}


def kill_during(site, step, arguments, env, *, after, with_engine):
    """False if it ended before the engine was seen at that step."""
    run = site.start(*site.command(*arguments, "--provider", site.provider), env=env)
    ours = psutil.Process(run.pid)
    while run.poll() is None:
        with contextlib.suppress(psutil.Error):
            at_it = [each for each in ours.children() if WORDS[step] & set(each.cmdline()[1:3])]
            if at_it:
                time.sleep(after)
                family = [*at_it, *at_it[0].children(recursive=True)] if with_engine else []
                signal_all([ours, *family], 9)
                run.communicate()
                return True
        time.sleep(0.001)
    run.communicate()
    return False


def survives(site, registry, step, rounds):
    pairs = published(registry, 2, SIZE)
    images, draws = [image for _, image in pairs], random.Random(step)
    if step == "import":
        site.images("export", *images, "-o", "bundle.tar")
    arguments, env = {
        "pull": (["pull", *images], {}),
        "evict": (["pull", images[1]], {BUDGET: "1"}),
        "import": (["import", "bundle.tar"], {}),
    }[step]
    hits = 0
    for _ in range(10 * rounds):  # a removal can end between two looks, so a miss is tried again
        site.images("prune", "--imported")
        if site.provider != "apptainer":  # what was cut short of its note counts as the user's
            site.podman("rmi", "--all", "--force")
        if step == "evict":
            site.images("pull", images[0])
        after = draws.uniform(0, 0.05 if step == "evict" else 0.4)
        hits += kill_during(site, step, arguments, env, after=after, with_engine=hits % 2 == 0)
        if step == "import":
            site.images(*arguments)
            registry.before = lambda path: 404
        read = site.host.run(sys.executable, "-c", READ_MARKS, site.provider, *images, env=site.env)
        assert read.stdout == f"image0 {SIZE}\nimage1 {SIZE}\n"
        if hits == rounds:
            break
    assert hits == rounds
    support.wait_until(lambda: not list(site.folder.glob("cache/*/*/partial-*")))


@pytest.mark.parametrize("step", WORDS)
def test_the_next_run_can_use_the_store(site, registry, step):
    survives(site, registry, step, rounds=1)


def test_an_image_that_a_killed_pull_has_damaged_is_pulled_again(site, registry):
    """Staged as Podman leaves it: the layer that it stands on has gone."""
    ((_, image),) = published(registry, 1)
    registry.before = lambda path: 404
    site.images("pull", image, check=False)
    registry.before = lambda path: None

    def damage():
        site.podman("pull", image)
        (lower,) = site.folder.glob("storage/overlay/*/lower")
        lower.write_text("l/GONE")

    damage()
    site.images("pull", image)
    assert registry.pulls == {"image0": 2}
    damage()
    assert f"`podman rmi {image}`" in site.images("pull", image, check=False).stderr


@providers(slow=["podman", "oci", "apptainer"])
@pytest.mark.parametrize("step", WORDS)
def test_at_many_moments(site, registry, step):
    survives(site, registry, step, rounds=support.fuzz_rounds(6))
