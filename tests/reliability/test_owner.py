"""A run is called dead only when that is certain."""

import os
import subprocess
import sys

import pytest

from dash_sandboxes._runtime.reaper import owner, run_id
from tests import support

PARTS = ("host", "boot", "namespace", "pid", "started", "random")


def changed(run, **parts):
    return "-".join((dict(zip(PARTS, run.split("-"), strict=True)) | parts).values())


@pytest.fixture
def child():
    program = (
        "from dash_sandboxes._runtime.reaper import run_id; print(run_id(), flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.run = process.stdout.readline().strip()
        yield process
        process.kill()


def test_a_run_lives_until_its_process_ends(child):
    assert owner.liveness(child.run) == "alive"
    assert owner.pid_of(child.run) == child.pid
    child.kill()
    os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
    assert owner.liveness(child.run) == "dead", "a zombie has ended"
    child.wait()
    assert owner.liveness(child.run) == "dead"


def test_a_reused_pid_is_not_the_owner():
    assert owner.liveness(changed(run_id(), started="1")) == "dead"


def test_a_reboot_ends_every_run():
    assert owner.liveness(changed(run_id(), boot="0" * 12)) == "dead"


@pytest.mark.parametrize("elsewhere", [{"host": "0" * 12, "boot": "0" * 12}, {"namespace": "1"}])
def test_a_pid_from_another_host_or_container_proves_nothing(elsewhere):
    assert owner.liveness(changed(run_id(), pid="999999999", **elsewhere)) == "unknown"


def test_a_run_in_another_pid_namespace_cannot_call_us_dead():
    support.require_isolated()
    program = (
        f"from dash_sandboxes._runtime.reaper.owner import liveness; print(liveness({run_id()!r}))"
    )
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    assert support.run(*unshare, sys.executable, "-c", program).stdout == "unknown\n"


@pytest.mark.parametrize("text", ["", "notes.txt", "1-2-3-4-5-6", run_id() + "x"])
def test_what_is_no_run_id_is_unknown(text):
    assert owner.liveness(text) == "unknown"


def test_a_process_name_with_brackets_does_not_shift_the_fields(tmp_path):
    (tmp_path / "a) Z (b").symlink_to("/bin/cat")
    with subprocess.Popen([tmp_path / "a) Z (b"], stdin=subprocess.PIPE) as process:
        assert owner.started_at(process.pid) >= owner.started_at(os.getpid())


def test_a_boot_id_that_could_not_be_read_is_no_sign_of_a_reboot():
    assert owner.liveness(changed(run_id(), boot=owner._digest(""))) == "unknown"
