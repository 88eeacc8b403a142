"""The reaper and its tickets, with no engine."""

import json
import os
import shutil
import signal
import stat
import sys

import pytest

from dash_sandboxes._core import reaping
from dash_sandboxes._runtime.loop import call_sync
from dash_sandboxes._runtime.reaper import run_id, tickets
from dash_sandboxes._runtime.reaper.owner import started_at
from tests import support
from tests.cli.helpers import cli
from tests.reliability.test_owner import changed
from tests.support.owners import Owner, is_running

LEDGER_V1 = support.ROOT / "tests/fixtures/reliability/ledger-v1"
MAKE = "reaper.remove_path({0!r}); Path({0!r}).mkdir()"


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "state/dash-sandboxes/runs"


def dead_run(*entries):
    """The folder of a run that has ended, with these tickets in version 1."""
    folder = tickets.folder_of(changed(run_id(), started="1"))
    for number, entry in enumerate(entries, 1):
        tickets.write(folder / f"{number}.json", json.dumps({"format": 1, **entry}))
    return folder


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_to_the_group_leaves_nothing(tmp_path, runs, number):
    program = """
        import subprocess
        print(reaper.temp_dir())
        reaper.remove_path("made"); Path("made/deep").mkdir(parents=True)
        reaper.run_command(["sh", "-c", 'echo "$WORD" >> "$0"', os.getcwd() + "/ran"],
                            {"WORD": "once"})
        stubborn = "trap '' TERM; sleep 600 & echo $!; wait"
        child = subprocess.Popen(["sh", "-c", stubborn], start_new_session=True,
                                 stdout=subprocess.PIPE, text=True)
        reaper.end_process(child.pid, grace=0.1)
        print(child.pid, child.stdout.readline())
    """
    with Owner(program) as owner:
        owner.kill_group(number)
    temporary, pids = owner.printed[:2]
    assert not os.path.lexists(temporary)
    assert not (tmp_path / "made").exists()
    assert (tmp_path / "ran").read_text() == "once\n"
    support.wait_until(lambda: not any(is_running(int(pid)) for pid in pids.split()))
    assert list(runs.iterdir()) == []


def test_what_was_released_stays(tmp_path):
    with Owner("reaper.remove_path('kept').release(); Path('kept').mkdir();" + MAKE.format("x")):
        pass
    assert (tmp_path / "kept").exists()
    assert not (tmp_path / "x").exists()


def test_a_clean_exit_needs_no_reaper(runs):
    with Owner("print(reaper.temp_dir())") as owner:
        owner.kill_reaper()
        owner.stdin.close()
        assert owner.wait() == 0
    assert not os.path.lexists(owner.printed[0])
    assert list(runs.iterdir()) == []


def test_the_next_run_sweeps_if_the_reaper_died_and_spares_a_live_run(tmp_path):
    with Owner(MAKE.format("live")) as live:
        live.kill_reaper()
        with Owner(MAKE.format("dead")) as dead:
            dead.kill_reaper()
        assert (tmp_path / "dead").exists()
        with Owner("reaper.temp_dir()"):
            support.wait_until(lambda: not (tmp_path / "dead").exists())
        assert call_sync(reaping.sweep()) == []
        assert (tmp_path / "live").exists()


def test_a_reaper_that_was_killed_is_replaced(tmp_path):
    program = MAKE.format("first") + "\nprint('ready', reaper.run_id(), flush=True); input()\n"
    with Owner(program + MAKE.format("second")) as owner:
        owner.kill_reaper()
        print(file=owner.stdin, flush=True)
        assert owner.stdout.readline().startswith("ready")
        support.wait_until(owner.reapers)  # or leaving the block might not wait for the new one
    assert not (tmp_path / "first").exists()
    assert not (tmp_path / "second").exists()


def test_the_reaper_survives_the_signals_that_end_a_job(tmp_path):
    with Owner(MAKE.format("made")) as owner:
        (reaper,) = owner.reapers()
        assert os.getsid(reaper.pid) != os.getsid(owner.pid)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            reaper.send_signal(number)
    assert not (tmp_path / "made").exists()


def test_a_forked_child_neither_delays_the_reaper_nor_shares_its_ledger(tmp_path):
    program = """
        import time
        ticket = reaper.remove_path("parent"); Path("parent").mkdir()
        if (pid := os.fork()) == 0:
            os.setsid()
            ticket.release()
            reaper.remove_path("child"); Path("child").mkdir()
            time.sleep(600)
        print(pid)
    """
    with Owner(program) as owner:
        support.wait_until((tmp_path / "child").exists)
    try:
        assert not (tmp_path / "parent").exists()
        assert (tmp_path / "child").exists()
    finally:
        os.kill(int(owner.printed[0]), signal.SIGKILL)
    support.wait_until(lambda: not (tmp_path / "child").exists())


def test_a_process_that_took_over_the_pid_is_not_signalled():
    with Owner("") as bystander:
        with Owner(f"reaper.register('process', pid={bystander.pid}, started=1, grace=0)"):
            pass
        assert bystander.poll() is None


def test_a_pid_from_before_a_reboot_is_not_signalled():
    """Pids and start times both count from the boot, so they can repeat together."""
    with Owner("") as bystander:
        fields = {"pid": bystander.pid, "started": started_at(bystander.pid), "grace": 5}
        folder = tickets.folder_of(changed(run_id(), boot="0" * 12))
        tickets.write(folder / "1.json", tickets.encode("process", fields))
        assert call_sync(reaping.sweep()) == []
        assert bystander.poll() is None
    assert not folder.exists()


def test_another_users_ledger_is_not_carried_out(tmp_path, monkeypatch):
    """As under `sudo -E`, which would run the user's commands as root, on root's store."""
    folder = dead_run({"kind": "command", "argv": ["touch", "ran"], "env": {}})
    monkeypatch.setattr(os, "geteuid", lambda: folder.stat().st_uid + 1)
    assert call_sync(reaping.sweep()) == []
    assert not (tmp_path / "ran").exists()
    assert (folder / "1.json").exists()


def test_secrets_with_names_like_podmans_stay_out_of_the_ledger(runs):
    program = """
        from dash_sandboxes._engines.podman.client import StoreAddress
        store = StoreAddress(("true",), os.environ)
        store.watch(), store.watch_image("image")
    """
    names = ("STORAGE_ACCOUNT_KEY", "CONTAINER_PASSPHRASE", "CONTAINERS_TOKEN", "PODMAN_PASSWORD")
    with Owner(program, env=dict.fromkeys(names, "hunter2") | {"STORAGE_DRIVER": "vfs"}):
        tickets = [path.read_text() for path in runs.rglob("*.json")]
    assert [("vfs" in text, "hunter2" in text) for text in tickets] == [(True, False)] * 2


def test_a_sweep_removes_an_image_from_its_own_store(tmp_path, monkeypatch):
    program = """
        from dash_sandboxes._engines.podman.client import StoreAddress
        podman = ("/bin/sh", "-c", 'echo "$0 $*, $HOME, ${CONTAINER_HOST-local}" >"$HOME/said"')
        StoreAddress(podman, {"HOME": os.getcwd()}).watch_image("image")
    """
    with Owner(program) as owner:
        owner.kill_reaper()
    monkeypatch.setenv("CONTAINER_HOST", f"unix://{tmp_path}/the-next-runs")
    assert call_sync(reaping.sweep()) == []
    assert (tmp_path / "said").read_text() == f"rmi --ignore image, {tmp_path}, local\n"


def test_links_are_not_followed_and_closed_folders_go(unprivileged):
    folder = unprivileged.mkdtemp()
    program = """
        Path("theirs").mkdir(); Path("theirs/file").touch(); Path("theirs").chmod(0o555)
        reaper.remove_path("link"); Path("link").symlink_to("theirs")
        reaper.remove_path("tree"); Path("tree/a/b").mkdir(parents=True)
        Path("tree/a/link").symlink_to("../../theirs"); Path("tree/a/b/file").touch()
        Path("tree/a/b").chmod(0); Path("tree/a").chmod(0o500)
    """
    with Owner(program, wrap=unprivileged.command, cwd=folder):
        pass
    assert [path.name for path in sorted(folder.rglob("*"))] == ["theirs", "file"]
    assert stat.S_IMODE((folder / "theirs").stat().st_mode) == 0o555


def test_a_ticket_that_failed_is_tried_again(tmp_path, runs):
    with Owner(f"reaper.run_command([{str(tmp_path / 'later')!r}]);" + MAKE.format("made")):
        pass
    assert not (tmp_path / "made").exists()
    (failure,) = call_sync(reaping.sweep())
    assert "later" in failure
    (tmp_path / "later").symlink_to("/bin/true")
    assert call_sync(reaping.sweep()) == []
    assert list(runs.iterdir()) == []


def test_a_command_that_fails_keeps_its_ticket_and_is_reported(tmp_path):
    script = f"test -e {tmp_path}/mended || {{ echo the disk is busy >&2; exit 1; }}"
    with Owner(f"reaper.run_command(['sh', '-c', {script!r}])") as owner:
        pass
    (ticket,) = tickets.folder_of(owner.run_id).iterdir()
    without_engines = {"PATH": tmp_path}
    (tmp_path / "sh").symlink_to("/bin/sh")
    done = cli("clean", "--json", env=without_engines, check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["runs"]) == (1, [])
    assert report["errors"] == [f"{ticket}: the disk is busy"]
    (tmp_path / "mended").touch()
    assert json.loads(cli("clean", "--json", env=without_engines).stdout)["runs"] == [owner.run_id]


def test_a_ticket_that_has_failed_for_a_month_is_reported_once_more_and_dropped():
    folder = dead_run({"kind": "command", "argv": ["false"], "env": {}})
    os.utime(folder / "1.json", (0, 0))
    assert call_sync(reaping.sweep()) == [f"{folder}/1.json: exit code 1"]
    assert not folder.exists()


def test_a_damaged_ticket_stops_no_other(tmp_path):
    (tmp_path / "made").touch()
    folder = dead_run(
        {"kind": "command", "argv": [], "env": {}},
        {"kind": "path", "path": "\0"},
        {"kind": "path", "path": "made"},
    )
    assert len(call_sync(reaping.sweep())) == 2
    assert sorted(path.name for path in folder.iterdir()) == ["1.json", "2.json"]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("goes_on", [True, False])
def test_tickets_outlive_the_state_folder(tmp_path, runs, goes_on):
    program = f"""
        import shutil
        kept = reaper.remove_path("kept"); Path("kept").mkdir()
        {MAKE.format("before")}
        shutil.rmtree(os.environ["XDG_STATE_HOME"])
        kept.release()
        if {goes_on}:
            {MAKE.format("after")}
    """
    with Owner(program) as owner:
        assert len(list(runs.glob("*/*.json"))) == (2 if goes_on else 0)
        owner.kill_group()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["kept", "state"]
    assert list(runs.iterdir()) == []


@pytest.mark.parametrize("linked", [True, False], ids=["a sandbox's link", "a bare folder"])
def test_the_first_releases_apptainer_ticket_is_carried_out(tmp_path, runs, linked):
    """It names a module of ours, and gives that one argument."""
    path = folder = tmp_path / "sample"
    (folder / "layer").mkdir(parents=True)
    if linked:
        path = runs.parent / f"apptainer-{os.uname().nodename}" / "dash-i0123456789abcdef"
        path.parent.mkdir(parents=True)
        path.symlink_to(folder)
    argv = [sys.executable, "-P", "-m", "dash_sandboxes._engines.apptainer.removal", str(path)]
    run = dead_run({"kind": "command", "argv": argv, "env": {}})
    assert call_sync(reaping.sweep()) == []
    assert [each for each in (folder, path, run) if os.path.lexists(each)] == []


@pytest.mark.parametrize("was_made", [True, False])
def test_the_first_releases_image_ticket_is_carried_out(busybox_image, was_made):
    image = "localhost/dash-test-temporary"
    if was_made:
        support.podman("tag", busybox_image, image)
    argv = ["/usr/bin/env", "-u", "CONTAINER_HOST", shutil.which("podman"), "rmi", image]
    run = dead_run({"kind": "command", "argv": argv, "env": {}})
    assert (call_sync(reaping.sweep()), run.exists()) == ([], False)
    assert support.podman("image", "exists", image, check=False).returncode == 1


def test_a_version_1_ledger_is_carried_out_and_a_later_format_is_left(tmp_path):
    folder = shutil.copytree(LEDGER_V1, tmp_path / "ledger")
    (tmp_path / "folder").mkdir()
    (tmp_path / "newer").mkdir()
    (folder / "000000008.json").write_text('{"format": 2, "kind": "path", "path": "newer"}')
    (folder / "000000009.json").write_text('{"format": 1, "ki')
    assert call_sync(reaping.reap(folder)) == []
    assert not (tmp_path / "folder").exists()
    assert (tmp_path / "from-the-command").exists()
    assert (tmp_path / "newer").exists()
    assert [path.name for path in folder.iterdir()] == ["000000008.json"]


def test_tickets_are_still_written_in_version_1(runs):
    program = """
        from dash_sandboxes._engines.podman.client import StoreAddress
        reaper.end_process(999999999)
        StoreAddress(("true",), {"HOME": "/", "API_KEY": "secret"}).watch()
        reaper.run_command(["true"])
        reaper.remove_path("folder")
    """

    def shapes(folder):
        entries = [json.loads(path.read_text()) for path in sorted(folder.iterdir())]
        return [(entry["format"], entry["kind"], sorted(entry)) for entry in entries]

    with Owner(program) as owner:
        assert shapes(runs / owner.run_id) == shapes(LEDGER_V1)
        assert "secret" not in "".join(path.read_text() for path in runs.rglob("*.json"))


def test_a_state_folder_that_cannot_be_made_is_a_clear_error():
    program = "from dash_sandboxes._runtime import reaper; reaper.temp_dir()"
    done = support.run(
        sys.executable, "-c", program, env={"XDG_STATE_HOME": "/dev/null/x"}, check=False
    )
    assert "EngineError: Cannot make /dev/null/x" in done.stderr
    assert "Set XDG_STATE_HOME" in done.stderr


def test_the_reaper_imports_nothing_heavy():
    program = (
        "import sys, dash_sandboxes._core.reaping, dash_sandboxes._engines.podman.inventory;"
        "print(*sys.modules)"
    )
    loaded = set(support.run(sys.executable, "-c", program).stdout.split())
    assert not loaded & {"inspect_ai", "pydantic", "rich", "click"}
