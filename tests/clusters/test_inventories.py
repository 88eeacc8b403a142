"""What `ps`, `shell` and `clean` find of these engines, and what the reaper removes."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import uuid
from datetime import datetime

import pytest

from dash_sandboxes import ApptainerConfig, SlurmConfig, SyncSandbox
from dash_sandboxes._engines import open_engine
from dash_sandboxes._engines.apptainer import inventory as apptainer_inventory
from dash_sandboxes._engines.shelves import lone_claim
from dash_sandboxes._engines.slurm import inventory as slurm_inventory
from dash_sandboxes._engines.slurm import queue
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._model.engine import Identity
from dash_sandboxes._runtime.loop import call_sync
from dash_sandboxes._runtime.reaper import run_id
from tests import support
from tests.clusters.helpers import (
    STATE,
    allocation,
    cli,
    leftovers,
    listed,
    only_job,
    processes,
    squeue,
)

pytestmark = pytest.mark.usefixtures("nothing_left")

FIXTURES = support.ROOT / "tests" / "fixtures" / "clusters"
LINKS = STATE / f"apptainer-{os.uname().nodename}"
BOTH = pytest.mark.parametrize("config_type", [ApptainerConfig, SlurmConfig])


def new_name():
    return f"sandbox-i{uuid.uuid4().hex[:16]}"


def deployed(config, **identity):
    """A started sandbox that this process may then hand over, as a finished eval does."""

    async def deploy():
        engine, project = await open_engine(config), resolve(config).project
        plan = await engine.prepare(project, lone_claim())
        deployment = await engine.deploy(plan, Identity(**identity), print)
        await deployment.start("default")
        return deployment

    return call_sync(deploy())


@contextlib.contextmanager
def owner_of(config):
    """Another process with a sandbox: gives both. It starts a second one for each line it reads."""
    program = f"""
import sys
from dash_sandboxes import ApptainerConfig, SlurmConfig, SyncSandbox
boxes = []
while not boxes or sys.stdin.readline():
    boxes.append(SyncSandbox({config}))
    boxes[-1].start()
    assert all(box.exec("true").success for box in boxes)
    print(boxes[-1].id, flush=True)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.parametrize("engine", ["apptainer", "podman"])
def test_a_job_is_listed_once_and_no_cleanup_takes_it_from_its_run(engine, busybox_in_podman):
    with SyncSandbox(SlurmConfig(image=busybox_in_podman, engine=engine)) as box:
        assert squeue("%j", "--states=RUNNING") == [f"dash-sandboxes.{box.id}@{run_id()}"]
        (sandbox,) = listed().values()
        assert (sandbox["name"], sandbox["provider"]) == (box.id, "slurm")
        assert (sandbox["owner"], sandbox["owner_pid"]) == ("alive", os.getpid())
        (container,) = sandbox["containers"]
        assert (container["service"], container["state"]) == ("default", "running")
        assert list(listed(f"--provider={engine}")) == [box.id]

        cli("clean", "--kept")
        for provider in ("slurm", engine):
            cli("clean", "--kept", f"--provider={provider}")
        assert box.exec("true").success


@pytest.mark.parametrize("kind", ["apptainer", "slurm", "slurm-podman"])
def test_shell_enters_as_the_services_user_and_gives_a_terminal_a_type(kind, busybox_in_podman):
    fields = {"image": busybox_in_podman, "user": "agent", "env": {"WORD": "inside"}}
    config = {
        "apptainer": ApptainerConfig(**fields),
        "slurm": SlurmConfig(**fields),
        "slurm-podman": SlurmConfig(**fields, engine="podman"),
    }[kind]
    with SyncSandbox(config) as box:
        typed = "echo $WORD $(id -un) $(pwd); exit 7\n"
        done = cli("shell", box.id, input=typed, check=False)
        assert (done.returncode, done.stdout.split()) == (7, ["inside", "agent", "/workspace"])

        command = [sys.executable, "-m", "dash_sandboxes._cli", "shell", box.id, "--user=root"]
        terminal = f"import pty; pty.spawn({command!r})"
        typed = "echo $(id -un) $TERM > /tmp/typed; exit\n"
        support.run(sys.executable, "-c", terminal, input=typed, timeout=120)
        assert box.read_file("/tmp/typed") == "root xterm\n"


@BOTH
@pytest.mark.parametrize("from_the_start", [False, True])
def test_a_kept_sandbox_is_spared_until_its_run_hands_it_over(busybox, config_type, from_the_start):
    name = new_name()
    deployment = deployed(config_type(image=busybox), name=name, task="t", keep=from_the_start)
    cli("clean", "--kept")
    assert listed()[name]["kept"] == from_the_start

    shutil.rmtree(STATE)
    call_sync(deployment.keep())
    cli("clean")
    sandbox = listed()[name]
    assert (sandbox["task"], sandbox["owner"], sandbox["kept"]) == ("t", "alive", True)
    assert [each["state"] for each in sandbox["containers"]] == ["running"]
    assert name in cli("clean", "--kept").stdout


@BOTH
def test_a_running_sandbox_is_listed_and_spared_when_the_state_folder_is_gone(busybox, config_type):
    with SyncSandbox(config_type(image=busybox)) as box:
        shutil.rmtree(STATE)
        cli("clean", "--kept")
        (sandbox,) = listed().values()
        facts = [sandbox[key] for key in ("name", "provider", "owner", "kept")]
        assert facts == [box.id, config_type.provider, "alive", False]
        assert box.exec("true").success


@pytest.mark.parametrize(
    ("config_type", "fields"),
    [
        (ApptainerConfig, {}),
        (SlurmConfig, {}),
        pytest.param(SlurmConfig, {"engine": "podman"}, marks=pytest.mark.slow),
    ],
)
def test_shell_enters_when_the_state_folder_is_gone(busybox_in_podman, config_type, fields):
    with SyncSandbox(config_type(image=busybox_in_podman, user="agent", **fields)) as box:
        shutil.rmtree(STATE)
        assert cli("shell", box.id, input="id -un").stdout == "agent\n"


def test_a_jobs_name_says_that_it_is_kept(busybox):
    name = new_name()
    deployment = deployed(SlurmConfig(image=busybox), name=name, keep=True)
    try:
        assert squeue("%j", "--states=RUNNING") == [f"dash-sandboxes.{name}@{run_id()}+keep"]
    finally:
        call_sync(deployment.remove())


def test_a_kept_job_that_has_ended_is_listed_until_it_is_cleaned(busybox):
    name = new_name()
    call_sync(deployed(SlurmConfig(image=busybox), name=name).keep())
    support.run("scancel", only_job())
    support.wait_until(lambda: not squeue())
    assert [each["state"] for each in listed()[name]["containers"]] == ["ended"]
    assert name in cli("clean", "--kept").stdout
    assert not slurm_inventory.may_have_sandboxes()


@BOTH
def test_a_run_whose_state_folder_is_deleted_goes_on_and_is_reaped(busybox, config_type):
    with owner_of(f"{config_type.__name__}(image={busybox!r})") as (process, _):
        shutil.rmtree(STATE)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline()
        shutil.rmtree(STATE)
    support.wait_until(lambda: not leftovers(), 120, 0.2)


def reaper_of(name):
    """The shell that waits for the end of the run that holds a ticket for this sandbox."""
    (ticket,) = [path for path in STATE.glob("runs/*/*.json") if name in path.read_text()]
    (reaper,) = processes(f"(?s)dash-sandboxes-reaper .*{ticket.parent}")
    return reaper, ticket


def test_a_ticket_of_the_first_release_is_carried_out_and_kept_while_it_fails(
    busybox, tmp_path, monkeypatch
):
    monkeypatch.setenv("APPTAINER_TMPDIR", str(tmp_path))
    with owner_of(f"ApptainerConfig(image={busybox!r})") as (_, name):
        reaper, ticket = reaper_of(name)
        reaper.send_signal(signal.SIGKILL)
    old = (FIXTURES / "apptainer-ticket-v1.json").read_text()
    python, *_, link = json.loads(old)["argv"]
    ticket.write_text(old.replace(python, sys.executable).replace(link, str(LINKS / name)))
    (LINKS / name / "sandbox.json").unlink()
    assert listed()[name]["owner"] == "dead"

    LINKS.chmod(0o500)
    try:
        failed = cli("clean", check=False)
    finally:
        LINKS.chmod(0o700)
    assert failed.returncode == 1
    assert f"{ticket}: Cannot remove the sandbox {name}" in failed.stderr
    assert ticket.exists()
    assert not processes(f"Apptainer instance: .*{name}")
    assert list(tmp_path.iterdir()) == []

    cli("clean")
    assert not ticket.exists()
    assert not leftovers()


def test_an_instance_that_the_first_release_kept_is_listed_and_cleaned(busybox):
    name = new_name()
    call_sync(deployed(ApptainerConfig(image=busybox), name=name).keep())
    (LINKS / name / "sandbox.json").unlink()
    sandbox = listed()[name]
    assert (sandbox["owner"], sandbox["kept"]) == ("unknown", True)
    assert cli("shell", name, input="id -un").stdout == "root\n"
    assert name in support.run_inspect("sandbox", "cleanup", "apptainer").stdout


@contextlib.contextmanager
def named_as_by_the_first_release(name):
    argv = ["srun", f"--job-name=dash-sandboxes.{name}", "sleep", "1d"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as srun:
        try:
            support.wait_until(lambda: any(name in step for step in squeue("%j", "--steps")))
            yield srun
        finally:
            srun.kill()


def test_a_job_of_the_first_release_is_spared_while_its_run_has_a_ticket_for_it():
    name = new_name()
    with named_as_by_the_first_release(name) as srun:
        ticket = queue.cancel_after_our_death(f"dash-sandboxes.{name}")
        cli("clean", "--kept", "--provider=slurm")
        assert listed("--provider=slurm")[name]["owner"] == "alive"
        ticket.release()
        assert listed("--provider=slurm")[name]["owner"] == "unknown"
        assert name in support.run_inspect("sandbox", "cleanup", "slurm").stdout
        assert srun.wait(60)


def test_a_step_of_the_first_release_has_no_known_owner_and_goes_by_name(monkeypatch):
    name = new_name()
    with allocation(monkeypatch, "--ntasks=1") as job, named_as_by_the_first_release(name) as srun:
        cli("clean", "--kept", "--provider=slurm")
        assert listed("--provider=slurm")[name]["owner"] == "unknown"
        assert name in cli("clean", "--provider=slurm", name).stdout
        assert srun.wait(60)
        assert squeue("%i", "--states=RUNNING") == [job]


def test_an_apptainer_record_of_the_first_format_is_read(tmp_path):
    name = "shout-i0123456789abcdef"
    shutil.copy(FIXTURES / "apptainer-record-v1.json", tmp_path / "sandbox.json")
    LINKS.mkdir(parents=True, exist_ok=True)
    (LINKS / name).symlink_to(tmp_path)
    sandbox = listed()[name]
    assert_is_the_fixtures(sandbox, "apptainer")
    assert sandbox["containers"] == [{"name": name, "service": "default", "state": "exited"}]
    (found,) = call_sync(apptainer_inventory.sandboxes())
    shell = shlex.join(apptainer_inventory.shell(found, found.resources[0], None, terminal=False))
    assert "--pwd=/workspace" in shell and " as agent " in shell
    assert name in cli("clean", "--kept").stdout


def test_a_slurm_record_of_the_first_format_is_read():
    name = "shout-i0123456789abcdef"
    shutil.copy(FIXTURES / "slurm-record-v1.json", slurm_inventory.record_of(name).path)
    sandbox = listed()[name]
    assert_is_the_fixtures(sandbox, "slurm")
    assert sandbox["containers"] == [{"name": name, "service": "default", "state": "ended"}]
    (found,) = call_sync(slurm_inventory.sandboxes())
    assert found.label("engine") == "apptainer"
    assert name in cli("clean", "--kept").stdout


def assert_is_the_fixtures(sandbox, provider):
    """Its run was on another machine, so only the hand-over lets `clean` take it."""
    stored = json.loads((FIXTURES / f"{provider}-record-v1.json").read_text())
    assert int(datetime.fromisoformat(sandbox["created"]).timestamp()) == int(stored["created"])
    facts = [sandbox[key] for key in ("provider", "task", "sample", "epoch", "owner", "kept")]
    assert facts == [provider, "shout", "7", "1", "unknown", True]
