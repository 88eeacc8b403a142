"""What a budget removes, and what it must not."""

import json
import shutil
import signal
import sys

import pytest

from tests import support
from tests.images.conftest import providers
from tests.images.sites import BUDGET, open_site, published, scores
from tests.support.registry import flaky

MIB = 1 << 20
BASE = 3 * MIB  # busybox, with room to spare
HOLDER = """
import sys
from dash_sandboxes import SyncSandbox
from dash_sandboxes._model.configs import config_type_of
with SyncSandbox(config_type_of(sys.argv[1])(image=sys.argv[2])) as box:
    print("up", flush=True)
    input()
    print(box.read_file("/mark"))
"""


def in_store(site):
    return set(site.podman("images", "--format={{.Repository}}:{{.Tag}}", "--all").stdout.split())


@providers("podman", slow=["oci", "apptainer", "slurm"])
def test_a_run_keeps_to_its_budget_and_pulls_nothing_twice(site, registry):
    size, budget = 4 * MIB, 21 * MIB
    pairs = published(registry, 8, size)
    registry.before = flaky(seed=1, share=0.05)
    with site.watching() as readings:
        task = site.task([*pairs, pairs[0]])
        log, _ = site.eval(task, "--max-samples=1", env={BUDGET: budget})
    assert scores(log) == ["C"] * 9
    assert set(registry.pulls.values()) == {1}
    assert budget - size - BASE < max(readings) <= budget + size + BASE
    assert 0 < site.bytes_stored() <= budget


@pytest.mark.slow
def test_two_runs_that_share_a_store_share_its_budget(site, registry):
    size, budget = 4 * MIB, 30 * MIB
    common = published(registry, 2, size, "common")
    tasks = [site.task(common + published(registry, 12, size, name)) for name in "ab"]
    with site.watching() as readings:
        runs = [
            site.start_eval(
                task, "--max-samples=1", env={BUDGET: budget, "XDG_STATE_HOME": site.folder / name}
            )
            for name, task in zip("ab", tasks, strict=True)
        ]
        for run in runs:
            assert scores(site.finish(run)[0]) == ["C"] * 14
    assert max(readings) <= budget + 2 * size + BASE
    assert {count for name, count in registry.pulls.items() if "common" not in name} == {1}


@providers("oci", "apptainer", slow=["podman", "slurm"])
def test_the_least_recently_used_goes_first_and_never_one_in_use(site, registry):
    (_, held), (_, old), (_, used), (_, new) = published(registry, 4, 8 * MIB)
    holder = site.start(sys.executable, "-c", HOLDER, site.provider, held)
    assert holder.stdout.readline() == "up\n"
    for image in (used, old, used):
        site.images("pull", image)
    site.images("pull", new, env={BUDGET: "33m"})
    assert site.names() == {held, used, new}

    before = site.bytes_stored()
    said = site.images("prune", "--dry-run").stdout
    assert f"Would remove {used}" in said
    assert site.bytes_stored() == before
    assert f"Left {held}: it is in use" in site.images("prune").stdout
    assert site.names() == {held}
    assert holder.communicate("\n")[0] == "image0\n"
    site.images("prune")
    assert site.bytes_stored() == 0


def test_what_the_user_had_or_has_taken_over_is_never_removed(site, registry):
    names = ("had", "renamed", "tagged", "pulled-again", "ours")
    had, renamed, tagged, again, ours = (registry.publish(name)[0] for name in names)
    site.podman("pull", had, renamed)
    site.podman("tag", renamed, "localhost/mine:1")
    site.podman("untag", renamed, renamed)
    site.images("pull", had, renamed, tagged, again, ours)
    site.podman("tag", tagged, "localhost/mine:2")
    site.podman("pull", again)
    before = in_store(site)
    listing = json.loads(site.images("list", "--json").stdout)
    assert (listing["format_version"], listing["budget_bytes"]) == (1, None)
    (row,) = listing["images"]
    assert row.items() >= {"name": ours, "store": "podman", "origin": "pulled"}.items()
    assert (row["in_use"], row["bytes"]) == (False, listing["counted_bytes"])
    assert row.keys() >= {"id", "last_used"}
    site.images("prune")
    assert before - in_store(site) == {ours}


def test_our_notes_have_no_name_that_podman_takes_for_a_storage_driver(site, registry):
    image, _ = registry.publish("ours")
    site.images("pull", image)
    store = site.folder / "storage"
    assert [each.name for each in store.glob("*-images")] == ["overlay-images"]

    (store / "dash-sandboxes-notes").rename(store / "dash-sandboxes-images")
    assert site.names() == {image}
    assert [each.name for each in store.glob("*-images")] == ["overlay-images"]


@pytest.mark.slow
def test_a_name_that_was_the_users_is_not_taken_away(site, registry):
    image, _ = registry.publish("moving")
    site.podman("pull", image)
    registry.publish("moving", mark="newer")
    compose = {"services": {"default": {"image": image, "pull_policy": "always"}}}
    (site.folder / "compose.yaml").write_text(json.dumps(compose))
    site.images("pull", "compose.yaml")
    before = in_store(site)
    site.images("prune")
    assert in_store(site) == before == {image, "<none>:<none>"}


@pytest.mark.parametrize(
    "kind",
    [
        "rootful-4",
        *(
            pytest.param(kind, marks=pytest.mark.slow)
            for kind in ("rootless-4", "remote-4", "rootless-5", "rootful-5", "remote-5")
        ),
    ],
)
def test_a_build_goes_with_its_steps_and_leaves_its_base_and_snapshots(kind):
    with open_site(kind=kind) as site:
        site.podman("load", "--input", support.image_archive(support.BUSYBOX))
        (site.folder / "context").mkdir()
        (site.folder / "context/mark").write_text("built")
        (site.folder / "context/Dockerfile").write_text(
            f"FROM {support.BUSYBOX} AS first\nCOPY mark /first\n"
            f"FROM {support.BUSYBOX}\nENV A=1\nCOPY --from=first /first /mark\nENV B=2\n"
        )
        python = (sys.executable, "-c")
        start = "from dash_sandboxes import SyncSandbox\nwith SyncSandbox({!r}) as box: {}"
        site.host.run(*python, start.format("context/Dockerfile", "box.snapshot('saved')"))
        assert [each["origin"] for each in site.listed()] == ["built"]
        site.images("prune")
        saved = "localhost/dash-sandboxes-snapshot:saved"
        # A server gets the guest as an image.
        left = {name for name in in_store(site) if "dash-sandboxes-guest" not in name}
        assert left == {f"{support.BUSYBOX}:latest", saved}
        read = site.host.run(*python, start.format(saved, "print(box.read_file('/mark'))"))
        assert read.stdout == "built\n"


@providers(slow=["podman", "oci", "apptainer"])
def test_a_kept_sandbox_keeps_its_image(site, registry):
    pairs = published(registry, 1)
    site.eval(site.task(pairs), "--no-sandbox-cleanup")
    assert "it is in use" in site.images("prune").stdout
    site.host.run(sys.executable, "-m", "dash_sandboxes._cli", "clean", "--kept", env=site.env)
    site.images("prune")
    assert site.bytes_stored() == 0


@pytest.mark.slow
@pytest.mark.clusters
def test_slurms_archives_count_too(registry):
    size, budget = 4 * MIB, 30 * MIB
    with open_site("slurm", registry) as site:
        task = site.task(published(registry, 6, size), engine="podman")
        log, _ = site.eval(task, "--max-samples=1", env={BUDGET: budget})
        assert scores(log) == ["C"] * 6
        assert 0 < site.bytes_stored() <= budget
        assert {each["origin"] for each in site.listed()} == {"saved"}


@pytest.mark.slow
def test_with_no_budget_nothing_is_removed_and_the_disk_is_not_filled(site, registry):
    store = site.folder / "storage"
    store.mkdir(exist_ok=True)
    support.run("mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", store)
    pairs = published(registry, 12, 6 * MIB)
    run = site.start_eval(site.task(pairs, seconds=600), "--max-samples=1")
    assert any(BUDGET in line for line in run.stdout)
    # The warning counts pulls that are under way, and the interrupt would end those.
    support.wait_until(lambda: len(site.names()) == len(registry.pulls))
    run.send_signal(signal.SIGINT)
    site.finish(run)
    assert 3 < len(site.names()) == len(registry.pulls) < 12
    assert shutil.disk_usage(store).free > 6 * MIB


@pytest.mark.slow
def test_a_pull_says_whether_all_fit_in_the_budget(site, registry):
    images = [image for _, image in published(registry, 5, MIB)]
    for some in (images, images[:1]):
        done = site.images("pull", *some, env={BUDGET: "1m"}, check=False)
        assert (done.returncode, BUDGET in done.stderr) == (1, True)
    assert "Ready: 5 images" in site.images("pull", *images, env={BUDGET: "1g"}).stdout


def test_a_budget_that_is_no_size_is_refused_with_the_remedy(site):
    done = site.images("pull", "localhost/any", env={BUDGET: "lots"}, check=False)
    assert done.returncode == 1
    assert f"{BUDGET} must be a size, not 'lots'.\nWrite it like 500m" in done.stderr
