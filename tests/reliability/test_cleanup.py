"""What the reaper and `inspect sandbox cleanup` remove from Podman, and what they never touch."""

import contextlib
import json
import os
import shutil
import signal

import pytest

from dash_sandboxes import SyncSandbox
from tests import support
from tests.cli.helpers import cli, cli_json
from tests.reliability.evals import STACK as STACK_FILE
from tests.reliability.evals import TASK, WaitingEval, sleeping
from tests.reliability.projects import STACK, abandon, parts_of, project
from tests.support.owners import Owner, signal_all

pytestmark = pytest.mark.usefixtures("busybox_image", "no_leftovers")


@contextlib.contextmanager
def users_container(name, *arguments):
    support.podman("run", "--detach", f"--name={name}", *arguments)
    try:
        yield
        assert support.podman("inspect", "--format={{.State.Status}}", name).stdout == "running\n"
    finally:
        support.podman("rm", "--force", "--time=0", name)


def test_the_reaper_spares_live_runs_and_the_users_own_containers():
    with project("alive"), project("doomed", STACK) as owner:
        support.podman("commit", "doomed-default", "localhost/with-our-labels")
        with (
            users_container("copy", "--network=none", "localhost/with-our-labels"),
            users_container("doomed-default-copy", "--network=none", "localhost/with-our-labels"),
            users_container("doomed-lookalike", "--network=none", support.BUSYBOX, "sleep", "600"),
        ):
            owner.kill_group()
            owner.wait_for_reaper()
            assert parts_of("doomed") == {
                "container doomed-lookalike",
                "container doomed-default-copy",
            }
            assert parts_of("alive") == {"container alive-default"}
    support.podman("rmi", "localhost/with-our-labels")


def test_a_network_that_the_user_has_joined_goes_once_they_have_left(tmp_path):
    state = {"XDG_STATE_HOME": tmp_path}
    with project("joined", STACK, env=state) as owner:
        with users_container("guest", "--network=joined_default", support.BUSYBOX, "sleep", "600"):
            owner.kill_group()
            owner.wait_for_reaper()
            assert parts_of("joined") == {"network joined_default"}
            done = cli("clean", "--json", env=state, check=False)
            report = json.loads(done.stdout)
            assert (done.returncode, report["sandboxes"], report["runs"]) == (1, [], [])
            assert "Could not remove joined_default" in report["errors"][-1]
        assert cli_json("clean", env=state)["runs"] == [owner.run_id]
        assert not parts_of("joined")


def test_services_that_share_a_namespace_are_removed():
    service = {"image": support.BUSYBOX, "command": "sleep 600"}
    modes = {"a": "none", "default": "service:a", "z": "service:default"}
    config = {"services": {name: service | {"network_mode": mode} for name, mode in modes.items()}}
    with project("chain", config) as owner:
        owner.kill_group()
        owner.wait_for_reaper()
        assert not parts_of("chain")


def test_the_next_run_sweeps_when_the_reaper_died_too():
    with project("swept", STACK) as owner, project("spared", keep="at birth") as keeper:
        abandon(owner)
        abandon(keeper)
        assert len(parts_of("swept")) == 4
        with project("next"):
            support.wait_until(lambda: not parts_of("swept"))
        assert parts_of("spared")


def test_the_next_run_sweeps_a_build_that_was_killed_with_everything_else(tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {support.BUSYBOX}\nRUN sleep 70004\n")
    program = f"""
        import threading
        from dash_sandboxes import SyncSandbox
        threading.Thread(target=SyncSandbox({str(tmp_path / "Dockerfile")!r}).start).start()
    """
    before = support.leftovers()
    with Owner(program) as owner:
        (step,) = support.wait_until(lambda: sleeping(70004))
        builders = [p for p in step.parents() if owner.pid in [q.pid for q in p.parents()]]
        abandon(owner)
        signal_all([*reversed(builders), step])
    assert support.leftovers() != before
    with Owner("reaper.temp_dir()"):
        support.wait_until(lambda: support.leftovers() == before)


def test_a_fork_and_its_temporary_snapshot_go_but_a_named_snapshot_stays():
    def images():
        return set(support.podman("images", "--format={{.Repository}}:{{.Tag}}").stdout.split())

    program = f"""
        from dash_sandboxes import SyncSandbox
        box = SyncSandbox({support.BUSYBOX!r})
        box.start()
        print(box.snapshot("survivor").image)
        fork = box.fork()
        fork.start()
    """
    before = images()
    with Owner(program) as owner:
        assert len(images() - before) == 2
    assert images() - before == set(owner.printed)
    SyncSandbox.delete_snapshot("survivor")


def test_a_run_goes_on_without_its_state_folder_and_is_still_reaped(tmp_path):
    program = f"""
        import shutil
        from dash_sandboxes import SyncSandbox
        boxes = [SyncSandbox({support.BUSYBOX!r}) for _ in range(3)]
        for box in boxes:
            box.start()
            shutil.rmtree(os.environ["XDG_STATE_HOME"])
        boxes.pop().stop()
        print(*(box.exec("echo works").stdout.strip() for box in boxes))
    """
    before = support.leftovers()
    with Owner(program, env={"XDG_STATE_HOME": tmp_path / "state"}) as owner:
        assert (owner.printed, len(support.leftovers() - before)) == (["works works"], 2)
        shutil.rmtree(tmp_path / "state", ignore_errors=True)
        owner.kill_group()
    assert support.leftovers() == before


TWO_SANDBOXES = f"""
    import asyncio, time, trio
    from dash_sandboxes import Sandbox, SyncSandbox
    def announce():
        print("ready", reaper.run_id(), flush=True)
    def blocking():
        with SyncSandbox({support.BUSYBOX!r}), SyncSandbox({support.BUSYBOX!r}):
            announce()
            time.sleep(600)
    async def awaiting():
        async with Sandbox({support.BUSYBOX!r}), Sandbox({support.BUSYBOX!r}) as box:
            announce()
            await box.exec("sleep 600")
"""


@pytest.mark.parametrize("program", ["blocking()", "asyncio.run(awaiting())", "trio.run(awaiting)"])
def test_a_second_ctrl_c_leaves_a_removal_that_hangs_to_the_reaper(tmp_path, program):
    hanging, mended = tmp_path / "hanging", tmp_path / "mended"
    script = (
        f'case " $* " in *" rm "*) touch {hanging}\nuntil [ -e {mended} ]; do sleep 0.1; done; esac'
    )
    env = {"PATH": support.wrap_podman(tmp_path, script), "XDG_STATE_HOME": tmp_path}
    before = support.leftovers()
    with Owner(f"{TWO_SANDBOXES}    {program}", env=env) as owner:
        try:
            os.killpg(owner.pid, signal.SIGINT)
            support.wait_until(hanging.exists)
            assert owner.poll() is None
            os.killpg(owner.pid, signal.SIGINT)
            assert owner.wait(45) == -signal.SIGINT  # an uninterrupted wait would last 60 s
            assert len(support.leftovers() - before) == 2
        finally:
            mended.touch()
    assert support.leftovers() == before


def test_no_sandbox_cleanup_and_then_inspect_sandbox_cleanup(tmp_path):
    config = tmp_path / "compose.yaml"
    config.write_text(STACK_FILE)
    options = ["-T", f"config={config}", "-T", "command=id", "--no-sandbox-cleanup"]
    command = support.eval_command(TASK.name, *options, log_dir=tmp_path)
    # With its ledger out of sight no sweep takes the orphan, so it must be found by its labels.
    with project("running"), project("orphan", env={"XDG_STATE_HOME": tmp_path}) as orphan:
        printed = support.run(*command, cwd=TASK.parent).stdout
        abandon(orphan)
        kept = {s["sample"]: s for s in cli_json("ps")["sandboxes"] if s["task"] == "waiting"}
        assert sorted(kept) == ["s0", "s1"], json.dumps(kept)
        first, second = kept["s0"]["name"], kept["s1"]["name"]
        assert f"inspect sandbox cleanup podman {first}" in printed
        assert f"  dash-sandboxes shell {first}\n" in printed
        assert support.podman("exec", f"{first}-default", "cat", "/run/secrets/token").stdout

        support.run_inspect("sandbox", "cleanup", "podman", first)
        assert not parts_of(first)
        assert parts_of(second)
        assert parts_of("orphan")

        support.run_inspect("sandbox", "cleanup", "podman")
        assert not parts_of(second)
        assert not parts_of("orphan")
        assert parts_of("running")


@pytest.mark.slow
def test_inspect_sandbox_cleanup_names_an_unknown_id():
    done = support.run_inspect("sandbox", "cleanup", "podman", "typo", check=False)
    assert done.returncode
    assert "There is no sandbox named 'typo'" in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_sandbox_cleanup_holds_when_the_eval_is_killed(number):
    with WaitingEval("call", "--no-sandbox-cleanup", samples=1) as run:
        run.signal(number)
        run.process.wait(120)
        support.wait_until(lambda: not run.files())
        (kept,) = cli_json("clean", "--kept")["sandboxes"]
        assert [container["state"] for container in kept["containers"]] == ["running"] * 2
