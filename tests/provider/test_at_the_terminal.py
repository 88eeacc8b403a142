"""What a person does to a real `inspect eval` while it runs."""

import contextlib
import json
import os
import signal
import subprocess

import pytest

from dash_sandboxes._inspect.private_names import cpu_count
from tests import support
from tests.reliability.evals import TASK, sleeping


@contextlib.contextmanager
def running_eval(folder, config, *options, env=None, stdout=None):
    command = support.eval_command(TASK.name, "-T", f"config={config}", *options, log_dir=folder)
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=TASK.parent,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=stdout or output,
            stderr=output,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()
        print((folder / "output").read_text())


@pytest.fixture(autouse=True)
def the_reaper_leaves_nothing():
    before = support.leftovers()
    yield
    support.wait_until(lambda: support.leftovers() <= before, interval=0.2)


def test_our_limit_shows_in_inspects_status_and_ctl_changes_it(busybox_image, tmp_path):
    limit = 2 * cpu_count()
    env = {"XDG_DATA_HOME": str(tmp_path)}  # so that `ctl` finds no other eval

    def ctl(*options):
        return json.loads(support.run_inspect("ctl", "config", "--json", *options, env=env).stdout)

    options = ("-T", f"samples={limit + 2}", "--max-samples", limit + 2)
    with running_eval(tmp_path, busybox_image, *options, env=env):
        support.wait_until(lambda: len(sleeping(70000)) == limit, 180)
        print(ctl())
        assert ctl()["knobs"]["max_sandboxes"]["providers"] == [
            {"type": "podman", "limit": limit, "in_use": limit}
        ]
        assert len(sleeping(70000)) == limit
        ctl("--max-sandboxes", limit + 1)
        support.wait_until(lambda: len(sleeping(70000)) == limit + 1)


def test_a_reader_that_leaves_during_a_build_hangs_nothing(busybox_image, tmp_path):
    (tmp_path / "Dockerfile").write_text(f"FROM {busybox_image}\nENV UNIQUE={tmp_path}\n")
    options = ("-T", "samples=1", "-T", "command=pwd")
    with running_eval(tmp_path, tmp_path / "Dockerfile", *options, stdout=subprocess.PIPE) as run:
        run.stdout.close()
        run.wait(120)
    assert "dash_sandboxes" not in (tmp_path / "output").read_text()  # as in a traceback


HANG_ON_REMOVAL = """
case " $* " in *" rm "*) while [ -e {flag} ]; do touch {flag}.seen; sleep 0.1; done ;; esac
"""


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
@pytest.mark.parametrize("command", ["sleep 70000", "pwd"], ids=["in a call", "at the end"])
def test_the_second_ctrl_c_leaves_a_hanging_removal_to_the_reaper(
    busybox_image, tmp_path, backend, command
):
    flag = tmp_path / "hang"
    flag.touch()
    path = support.wrap_podman(tmp_path, HANG_ON_REMOVAL.format(flag=flag))
    env = {"PATH": path, "INSPECT_ASYNC_BACKEND": backend}
    options = ("-T", "samples=1", "-T", f"command={command}")
    is_removing = (tmp_path / "hang.seen").exists
    try:
        with running_eval(tmp_path, busybox_image, *options, env=env) as run:
            support.wait_until(lambda: sleeping(70000) or is_removing(), 180)
            run.send_signal(signal.SIGINT)
            support.wait_until(is_removing)
            with pytest.raises(subprocess.TimeoutExpired):
                run.wait(3)
            run.send_signal(signal.SIGINT)
            run.wait(45)
    finally:
        flag.unlink()
