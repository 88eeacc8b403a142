"""A sample's job: what it asks for, the queue, and Podman on the nodes."""

import asyncio
import json
import logging
import os
import random
import shlex
import subprocess
import sys

import pytest

from dash_sandboxes import (
    ApptainerConfig,
    ApptainerSandboxEnvironment,
    EngineError,
    ImageError,
    Sandbox,
    SlurmConfig,
    SlurmSandboxEnvironment,
    StartupError,
    UnsupportedError,
)
from dash_sandboxes._runtime.loop import call_sync
from tests import support
from tests.clusters.cluster import CPUS_PER_NODE
from tests.clusters.helpers import (
    archive_of,
    cli,
    compose,
    from_compose,
    only_job,
    path_without,
    processes,
    squeue,
)
from tests.support.provider import one_sample

pytestmark = pytest.mark.usefixtures("nothing_left")


@pytest.fixture
def full_node():
    """Fills n1, and gives the function that frees it."""
    options = ("--nodelist=n1", f"--cpus-per-task={CPUS_PER_NODE}", "--job-name=filler")
    with subprocess.Popen(["srun", *options, "cat"], stdin=subprocess.PIPE) as filler:
        support.wait_until(lambda: "filler" in squeue("%j", "--states=RUNNING"))
        yield filler.stdin.close


async def test_the_job_is_what_the_config_and_the_compose_file_ask_for(busybox, tmp_path, caplog):
    file = tmp_path / "compose.yaml"
    file.write_text(json.dumps(compose(cpus=2.5, mem_limit="200m", pids_limit=99)))
    config = SlurmConfig(
        file=file,
        image=busybox,
        env={"TOKEN": "s3cret-value"},
        partition="urgent",
        account="lab",
        time_limit=610,
        srun_args=("--nodelist=n2",),
    )
    async with Sandbox(config) as box:
        assert squeue("%P %a %C %m %l %N") == ["urgent lab 3 328M 11:00 n2"]
        variables = (await box.exec("env")).stdout
        assert "TOKEN=s3cret-value" in variables
        assert "SLURM" not in variables
        assert processes("s3cret-value") == []

        data = bytes(range(256)) + random.Random(0).randbytes(3 << 20)
        echoes = await asyncio.gather(*(box.exec(["cat"], input=data) for _ in range(3)))
        assert all(echo.stdout_bytes == data for echo in echoes)
        assert (await box.exec("kill -9 $$")).returncode == 137
    assert "cannot enforce these limits on this host: memory" in caplog.text  # said on the node


async def test_the_queue_is_shown_and_is_not_start_up_time(busybox, full_node, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "dash_sandboxes")
    timeouts = []
    monkeypatch.setattr(
        "dash_sandboxes._core.startup._start_timeout", lambda: timeouts.append("began") or 600
    )
    box = Sandbox(SlurmConfig(image=busybox, srun_args=("--nodelist=n1",)))
    start = asyncio.create_task(box.start())
    try:
        await asyncio.to_thread(support.wait_until, lambda: "in Slurm's queue" in caplog.text)
        assert timeouts == []
    finally:
        full_node()
        await start
        await box.stop()
    assert timeouts == ["began"]


async def test_too_long_in_the_queue_is_an_error_and_withdraws_the_job(busybox, full_node):
    config = SlurmConfig(image=busybox, srun_args=("--nodelist=n1",), queue_timeout=3)
    with pytest.raises(EngineError, match=r"(?s)did not start the sandbox in 3 s.*queue_timeout"):
        await Sandbox(config).start()
    assert squeue("%j") == ["filler"]


async def test_cancelling_a_start_withdraws_the_job(busybox, full_node):
    box = Sandbox(SlurmConfig(image=busybox, srun_args=("--nodelist=n1",)))
    start = asyncio.create_task(box.start())
    await asyncio.to_thread(support.wait_until, lambda: squeue("%i", "--states=PENDING"))
    start.cancel()
    await asyncio.wait([start])
    assert squeue("%j") == ["filler"]


@pytest.mark.parametrize(
    ("fields", "said"), [({"partition": "nope"}, "invalid partition"), ({"gpus": 1}, "(?i)gres")]
)
async def test_what_slurm_refuses_is_reported_in_its_words(busybox, fields, said):
    with pytest.raises(EngineError, match=said):
        await Sandbox(SlurmConfig(image=busybox, **fields)).start()


async def test_an_option_without_its_value_takes_none_of_ours(busybox):
    config = SlurmConfig(image=busybox, srun_args=("--comment",), queue_timeout=120)
    async with Sandbox(config) as box:
        assert (await box.exec("true")).success


async def test_what_apptainer_refuses_never_joins_the_queue(busybox, full_node):
    with pytest.raises(UnsupportedError, match="privileged"):
        await from_compose(busybox, config_type=SlurmConfig, privileged=True).start()


@pytest.mark.slow
async def test_a_prolog_that_prints_and_a_login_node_without_apptainer(
    busybox, tmp_path, monkeypatch
):
    prolog = tmp_path / "prolog"
    prolog.write_text(f"#!/bin/sh\necho print Welcome\necho export PATH={os.environ['PATH']}\n")
    prolog.chmod(0o755)
    monkeypatch.setenv("PATH", path_without(tmp_path / "bin", "apptainer"))
    arguments = (f"--task-prolog={prolog}",)
    async with Sandbox(SlurmConfig(image=busybox, srun_args=arguments)) as box:
        assert (await box.exec("echo hello")).stdout == "hello\n"
    with pytest.raises(ImageError, match=r"(?s)Slurm job \d+ on n\d.*/no/such.sif.*every node"):
        await Sandbox(SlurmConfig(image="/no/such.sif", srun_args=arguments)).start()


async def test_a_startup_error_on_the_node_names_its_service():
    empty = archive_of(support.SCRATCH)  # it has no mkdir
    box = from_compose(empty, config_type=SlurmConfig, command="/hello", working_dir="/new")
    with pytest.raises(StartupError, match=r"Slurm job \d+ on n\d: Cannot make /new") as caught:
        await box.start()
    assert caught.value.service == "default"


async def test_podman_on_a_node_gets_its_image_and_runs_several_services(
    busybox_in_podman, unprivileged, tmp_path
):
    # The node has a store of its own, as on a real cluster.
    store = support.storage_conf(tmp_path, store=tmp_path / "root", run=tmp_path / "run")
    prolog = tmp_path / "prolog"
    prolog.write_text(
        f"#!/bin/sh\necho export CONTAINERS_STORAGE_CONF={store}\n"
        f"echo export XDG_DATA_HOME={tmp_path}/data\n"
    )
    prolog.chmod(0o755)
    on_node = {"CONTAINERS_STORAGE_CONF": store, "XDG_DATA_HOME": tmp_path / "data"}
    services = compose(busybox_in_podman, user="agent")["services"]
    services["web"] = services["default"] | {
        "command": "httpd -f -p 8000 -h /etc",
        "network_mode": "service:default",
        "healthcheck": {"test": "wget -qO- 127.0.0.1:8000/group", "interval": "1s", "retries": 60},
    }
    (tmp_path / "compose.yaml").write_text(json.dumps({"services": services}))
    config = SlurmConfig(
        engine="podman", file=tmp_path / "compose.yaml", srun_args=(f"--task-prolog={prolog}",)
    )

    def containers():
        return unprivileged.podman("ps", "--all", "--quiet", env=on_node).stdout.split()

    async with Sandbox(config) as box:
        assert "agent:x:1000" in (await box.exec("wget -qO- 127.0.0.1:8000/group")).stdout
        assert (await box.service("web").exec("id -u", user="root")).stdout == "0\n"
        assert len(containers()) == 2
        support.run("scancel", only_job())
        with pytest.raises(EngineError, match="CANCELLED"):
            await box.exec("sleep 60")
    assert containers() == []


@pytest.mark.parametrize(
    ("provider", "config_type"),
    [(ApptainerSandboxEnvironment, ApptainerConfig), (SlurmSandboxEnvironment, SlurmConfig)],
)
def test_the_connection_command_opens_a_shell_in_the_sandbox(busybox, provider, config_type):
    with one_sample(provider, config_type(image=busybox, env={"WORD": "inside"})) as made:
        sandbox = made["default"]
        command = call_sync(sandbox.connection(user="agent")).command
        terminal = f"import pty; pty.spawn({shlex.split(command)!r})"
        typed = 'echo "$WORD $(id -un) $(pwd) $TERM" > /tmp/typed; exit\n'
        support.run(sys.executable, "-c", terminal, input=typed, env={"TERM": "dumb"}, timeout=60)
        assert call_sync(sandbox.read_file("/tmp/typed")) == "inside agent /workspace xterm\n"


@pytest.mark.parametrize(("provider", "program"), [("apptainer", "apptainer"), ("slurm", "srun")])
def test_doctor_names_a_missing_program(provider, program):
    done = cli("doctor", "--provider", provider, env={"PATH": "/nowhere"}, check=False)
    assert done.returncode == 1
    assert f"`{program}` is not installed" in done.stdout
