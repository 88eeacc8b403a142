"""When a gateway, its worker or the run ends."""

import json
import resource
import signal
import subprocess
import sys

import pytest

from dash_sandboxes import ApptainerConfig, EngineError, SyncSandbox
from tests import support
from tests.clusters.helpers import cli, processes
from tests.contract.conftest import leftovers
from tests.networks.helpers import (
    WORKER,
    answers,
    gateways,
    other_network_namespaces,
    output,
    serving,
)

SERVICES = {"default": {}, "web": {"command": serving("web"), "healthcheck": answers()}}
PROGRAM = """
import json, sys, time
from dash_sandboxes._core.deployed import DeployedSandbox
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._model.configs import config_type_of
from dash_sandboxes._runtime.loop import call_sync

kind = config_type_of(sys.argv[1])
running = DeployedSandbox(resolve(kind.model_validate_json(sys.argv[2]), kind))
call_sync(running.start())
print(running.identity.name, flush=True)
call_sync(running.stop(keep=True)) if sys.argv[3] == "keep" else time.sleep(600)
"""


def start_program(projects, ending):
    config = projects.config(SERVICES, allow_hosts=["allowed.test"])
    argv = [sys.executable, "-c", PROGRAM, config.provider, config.model_dump_json(), ending]
    program = subprocess.Popen(argv, stdout=subprocess.PIPE, text=True)
    with program.stdout:
        name = program.stdout.readline().strip()
    assert name
    return program, name


def everything():
    workers = {each.pid for each in processes(WORKER)}
    return workers | other_network_namespaces() | leftovers()


@pytest.mark.parametrize(
    ("victim", "number"),
    [("gateway", signal.SIGKILL), ("worker", signal.SIGKILL), ("gateway", signal.SIGSTOP)],
)
def test_a_sample_that_loses_its_network_fails_closed(projects, internet, victim, number):
    with projects.bare(allow_hosts=["allowed.test"]) as box:
        assert output(box, "wget -qO- allowed.test")
        (gateway,) = gateways()
        (gateway if victim == "gateway" else gateway.parent()).send_signal(number)
        if victim == "worker":
            support.wait_until(lambda: not gateways())
        internet.seen.clear()
        for attempt in (lambda: box.exec("timeout 1 wget -qO- allowed.test"), box.record):
            with pytest.raises(EngineError, match="lost its network"):
                attempt()
        assert internet.seen == []
    assert gateways() == []


@pytest.mark.clusters
def test_a_worker_that_cannot_fork_fails_only_the_sample_that_is_starting(image):
    config = ApptainerConfig(image=image("busybox"), allow_hosts=[])
    with SyncSandbox(config) as first:
        worker = gateways()[0].parent()
        usual = worker.rlimit(resource.RLIMIT_NPROC)
        worker.rlimit(resource.RLIMIT_NPROC, (1, usual[1]))
        try:
            with pytest.raises(EngineError, match="Cannot start a helper"):
                SyncSandbox(config).start()
        finally:
            worker.rlimit(resource.RLIMIT_NPROC, usual)
        assert first.record().connections == ()


def test_nothing_is_left_after_the_run_is_killed(projects):
    before = everything()
    program, _ = start_program(projects, "wait")
    assert gateways() and other_network_namespaces() - before
    program.kill()
    program.wait()
    support.wait_until(lambda: everything() <= before, interval=0.2)


def test_a_kept_sandbox_has_its_names_and_no_way_out_until_it_is_cleaned(projects):
    before, provider = everything(), ("--provider", projects.engine.provider)
    program, name = start_program(projects, "keep")
    assert program.wait() == 0
    try:
        (listed,) = json.loads(cli("ps", "--json", *provider).stdout)["sandboxes"]
        assert listed["name"] == name
        script = "wget -qO- web; wget -qO- allowed.test 2>&1; exit 0\n"
        said = cli("shell", *provider, name, input=script).stdout
        assert "web\nwget: bad address 'allowed.test'" in said
    finally:
        cli("clean", *provider, name)
    support.wait_until(lambda: everything() <= before, interval=0.2)
