"""Nothing is left behind, and nothing is removed that a live run uses."""

import json
import shutil
import sys
from pathlib import Path

from dash_sandboxes import SyncSandbox
from dash_sandboxes._runtime.paths import state_dir
from tests import support
from tests.contract.conftest import eval_settings, leftovers
from tests.support.owners import Owner

TASK = f"{Path(__file__).with_name('tasks.py')}@shouting"


def cli(*arguments, **options):
    return support.run(sys.executable, "-m", "dash_sandboxes._cli", *arguments, **options)


def listed():
    return [each["name"] for each in json.loads(cli("ps", "--json").stdout)["sandboxes"]]


def run_scored_eval(config, *options):
    log = support.run_eval(TASK, *options, model=None, env=eval_settings(config))
    (sample,) = log.samples
    assert support.tool_messages(sample)[0].error
    assert sample.scores["includes"].value == "C"


def owner_of(config):
    return Owner(
        f"""
        from dash_sandboxes import *
        box = SyncSandbox({type(config).__name__}(**{config.model_dump(mode="json")!r}))
        box.start()
        box.spawn("sleep 600")
        """
    )


def test_a_real_eval_is_scored_and_leaves_nothing(bare):
    run_scored_eval(bare())
    assert listed() == []


def test_cleanup_takes_a_kept_sandbox_and_spares_a_live_one(engine, bare):
    run_scored_eval(bare(), "--no-sandbox-cleanup")
    (kept,) = listed()
    assert cli("shell", kept, input="cat in.txt").stdout.endswith("word")

    with SyncSandbox(bare()) as live:
        live.write_file("work", "in progress")
        assert sorted(listed()) == sorted([kept, live.id])
        cli("clean")
        assert sorted(listed()) == sorted([kept, live.id])

        said = support.run_inspect("sandbox", "cleanup", engine.provider).stdout
        assert f"Removed {kept}" in said
        support.wait_until(lambda: listed() == [live.id])
        cli("clean", "--kept")
        assert live.read_file("work") == "in progress"


def test_cleanup_refuses_a_name_that_it_does_not_know(engine):
    done = support.run_inspect("sandbox", "cleanup", engine.provider, "no-such-one", check=False)
    assert done.returncode != 0
    assert "no-such-one" in done.stdout + done.stderr


def test_the_reaper_cleans_up_after_sigkill_though_our_state_was_deleted(bare):
    before = leftovers()
    with owner_of(bare()) as owner:
        assert leftovers() - before
        shutil.rmtree(state_dir("runs") / owner.run_id)
        owner.kill_group()
    support.wait_until(lambda: leftovers() <= before, interval=0.2)


def test_clean_finds_what_a_run_left_when_its_reaper_died_too(bare):
    before = leftovers()
    with owner_of(bare()) as owner:
        owner.kill_reaper()
        owner.kill_group()
    cli("clean")
    support.wait_until(lambda: leftovers() <= before, interval=0.2)
