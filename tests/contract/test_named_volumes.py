"""A volume with a fixed `name` is one volume for the samples that run together, as under Docker."""

import json
import subprocess
import sys

import pytest

from dash_sandboxes import SyncSandbox
from dash_sandboxes._runtime.loop import call_sync
from tests import support
from tests.contract.conftest import leftovers
from tests.networks.helpers import output
from tests.podman.support import unique


@pytest.fixture
def name():
    return unique("bench_data")


@pytest.fixture
def config(engine, image, name, tmp_path):
    service = {"image": "any", "command": "sleep 1d", "init": True, "network_mode": "none"}
    project = {
        "x-inspect_docker_sandbox": {"unsafe_allow_writable_host_mounts": True},
        "services": {"default": service | {"volumes": ["data:/data"]}},
        "volumes": {"data": {"name": name}},
    }
    (tmp_path / "compose.yaml").write_text(json.dumps(project))
    return engine.config_type(file=tmp_path / "compose.yaml", image=image(), **engine.fields)


def test_it_lasts_from_the_first_sample_to_the_last(config):
    with SyncSandbox(config) as first, SyncSandbox(config) as second:
        output(first, "echo shared >/data/note")
        first.stop()
        assert output(second, "cat /data/note") == "shared"
    with SyncSandbox(config) as later:
        assert output(later, "ls /data") == ""


@pytest.mark.slow
def test_a_fork_keeps_it(config):
    with SyncSandbox(config) as parent, parent.fork() as fork:
        output(parent, "echo shared >/data/note")
        parent.stop()
        assert output(fork, "cat /data/note") == "shared"


@pytest.mark.slow
def test_one_that_the_user_made_is_left(engine, config, name):
    if engine.launcher == "apptainer":
        pytest.skip("Apptainer has no volumes that a user could make")
    support.podman("volume", "create", name)
    with SyncSandbox(config) as box:
        output(box, "touch /data/note")
    support.podman("volume", "rm", name)


@pytest.mark.slow
def test_a_kept_sandbox_keeps_it_until_it_is_cleaned_up(engine, config):
    with SyncSandbox(config) as kept:
        output(kept, "touch /data/note")
        call_sync(kept._async._running.stop(keep=True))
    for _ in range(2):
        with SyncSandbox(config) as later:
            assert output(later, "ls /data") == "note"
    support.run(sys.executable, "-m", "dash_sandboxes._cli", "clean", kept.id)


@pytest.mark.slow
def test_a_run_that_is_killed_leaves_none(config):
    before, kind = leftovers(), type(config).__name__
    program = (
        f"from dash_sandboxes import *; box = SyncSandbox({kind}(**{config.model_dump()!r}))\n"
        "box.start(); box.exec('touch /data/note'); print('up', flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as run:
        assert run.stdout.readline() == b"up\n"
        run.kill()
    support.wait_until(lambda: leftovers() <= before, interval=0.2)
    with SyncSandbox(config) as later:
        assert output(later, "ls /data") == ""
