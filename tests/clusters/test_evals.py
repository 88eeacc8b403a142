"""Real `inspect eval` processes: to their end, kept, cancelled and killed."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from dash_sandboxes import SlurmConfig, SyncSandbox
from tests import support
from tests.clusters.cluster import CPUS_PER_NODE, NODES
from tests.clusters.helpers import (
    STATE,
    TASKS,
    allocation,
    cli,
    leftovers,
    listed,
    only_job,
    processes,
    sleepers,
    squeue,
)

pytestmark = pytest.mark.usefixtures("nothing_left")


def scores(log):
    return [sample.scores["includes"].value for sample in log.samples]


def found_in_shells(log, option):
    return {re.search(rf"--{option}=(\S+)", sample.metadata["shell"])[1] for sample in log.samples}


@contextlib.contextmanager
def started(argv):
    """A process group that has got as far as sleeping in a sandbox."""
    with subprocess.Popen(argv, cwd=TASKS.parent, start_new_session=True) as process:
        try:
            support.wait_until(lambda: process.poll() is not None or sleepers(), 300, 0.2)
            assert process.poll() is None
            yield process
        finally:
            process.kill()


def sleeping_eval(log_dir, *arguments):
    return started(support.eval_command("tasks.py@sleeping", *arguments, log_dir=log_dir))


def test_an_eval_on_apptainer():
    assert scores(support.run_eval(f"{TASKS}@plain", backend="trio")) == ["C", "C"]


@pytest.mark.slow
def test_inspects_injected_tools_work_on_apptainer():
    (sample,) = support.run_eval(f"{TASKS}@with_injected_tools").samples
    assert "word1" in support.tool_messages(sample)[0].text


def test_an_eval_on_slurm_spreads_over_the_nodes():
    log = support.run_eval(f"{TASKS}@too_big_for_one_node")
    assert scores(log) == ["C"] * 3
    assert found_in_shells(log, "nodelist") == set(NODES)
    assert len(found_in_shells(log, "jobid")) == 3
    assert log.eval.sandbox.config.cpus == 4


def test_max_sandboxes_caps_the_jobs_even_while_they_end(tmp_path):
    """srun runs its prolog once it has the job, and gives the job up only after its epilog."""
    counts = tmp_path / "counts"
    for name, line in {
        "prolog": f"squeue --noheader --states=PENDING,RUNNING | wc -l >> {counts}",
        "epilog": "sleep 3",
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    log = support.run_eval(f"{TASKS}@with_hooks", "-T", f"folder={tmp_path}", "--max-sandboxes=2")
    assert scores(log) == ["C"] * 4
    jobs = list(map(int, counts.read_text().split()))
    assert (len(jobs), max(jobs)) == (4, 2)


def test_the_documented_job_script(tmp_path):
    page = (support.ROOT / "docs/guides/clusters.md").read_text()
    (tmp_path / "eval.sbatch").write_text(re.search(r"```bash\n(#!/bin/bash.*?)```", page, re.S)[1])
    (tmp_path / "tasks.py").symlink_to(TASKS)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    task = ("tasks.py@plain", "-T", "provider=slurm", "-T", "samples=5", "--model=mockllm/model")

    submitted = support.run("sbatch", "--parsable", "eval.sbatch", *task, cwd=tmp_path)
    job = submitted.stdout.strip()
    support.wait_until(lambda: job not in squeue(), 400, 0.5)

    print((tmp_path / f"slurm-{job}.out").read_text())
    log = support.read_log(tmp_path / "logs")
    assert scores(log) == ["C"] * 5
    assert found_in_shells(log, "jobid") == {job}
    assert found_in_shells(log, "nodelist") == set(NODES)


def test_a_cancelled_job_fails_its_sample_and_gives_no_score(tmp_path):
    with sleeping_eval(tmp_path, "--no-fail-on-error") as process:
        support.run("scancel", only_job())
        process.wait(120)
    (sample,) = support.read_log(tmp_path).samples
    assert "CANCELLED" in sample.error.message
    assert not sample.scores


@pytest.mark.parametrize("provider", ["slurm", pytest.param("apptainer", marks=pytest.mark.slow)])
def test_sigkill_of_the_evals_group_leaves_nothing_within_a_minute(tmp_path, provider):
    options = ("-T", f"provider={provider}", "-T", "samples=3", "-T", f"cpus={CPUS_PER_NODE}")
    with sleeping_eval(tmp_path, *options) as process:
        if provider == "slurm":
            support.wait_until(lambda: sorted(squeue("%T")) == ["PENDING", "RUNNING", "RUNNING"])
        os.killpg(process.pid, signal.SIGKILL)
    support.wait_until(lambda: not leftovers() and not sleepers(), 60, 0.2)


@pytest.mark.parametrize("provider", ["slurm", "apptainer"])
def test_what_a_killed_eval_kept_is_found_without_the_state_folder(tmp_path, provider):
    ours = reapers_outside_jobs()
    with sleeping_eval(tmp_path, "-T", f"provider={provider}", "--no-sandbox-cleanup") as process:
        os.killpg(process.pid, signal.SIGKILL)
    support.wait_until(lambda: not reapers_outside_jobs() - ours)
    shutil.rmtree(STATE)
    cli("clean")
    (sandbox,) = listed().values()
    assert (sandbox["provider"], sandbox["owner"], sandbox["kept"]) == (provider, "dead", True)
    assert sandbox["name"] in cli("clean", "--kept").stdout
    assert not leftovers()


def holder(config):
    imports = "from dash_sandboxes import ApptainerConfig, SlurmConfig, SyncSandbox"
    run = "box.start(); box.exec('mkdir ~/x; touch ~/x/y; exec sleep 4321', user='agent')"
    return started([sys.executable, "-c", f"{imports}; box = SyncSandbox({config}); {run}"])


def test_sigkill_of_an_apptainer_sandboxs_owner_leaves_nothing(busybox):
    with holder(f"ApptainerConfig(image={busybox!r})") as process:
        os.killpg(process.pid, signal.SIGKILL)
    support.wait_until(lambda: not leftovers(), 60, 0.2)


def test_sigkill_withdraws_a_step_that_waits(busybox, monkeypatch):
    program = f"import dash_sandboxes as d; d.SyncSandbox(d.SlurmConfig(image={busybox!r})).start()"
    logged = [sys.executable, "-c", f"import logging; logging.basicConfig(level='INFO'); {program}"]
    with allocation(monkeypatch, "--ntasks=1"), started(["srun", "sh", "-c", "exec sleep 4321"]):
        with subprocess.Popen(logged, stderr=subprocess.PIPE, text=True) as owner:
            assert any("Waiting in Slurm's queue" in line for line in owner.stderr)
            owner.kill()
        support.wait_until(lambda: not processes("--job-name=dash-sandboxes"), 60, 0.2)


def test_sigkill_leaves_no_podman_container_on_the_node(busybox_in_podman, unprivileged):
    with holder(f"SlurmConfig(image={busybox_in_podman!r}, engine='podman')") as process:
        assert support.leftovers(unprivileged.podman)
        os.killpg(process.pid, signal.SIGKILL)
    support.wait_until(lambda: not leftovers(), 60, 0.2)
    assert not support.leftovers(unprivileged.podman)


@pytest.mark.slow
def test_a_node_that_hears_nothing_gives_up_within_a_minute(busybox):
    """As when the login node loses power: no srun, no reaper, and no end of the stream."""
    with holder(f"SlurmConfig(image={busybox!r})") as process:
        process.send_signal(signal.SIGSTOP)
        (record,) = STATE.glob("slurm/*")  # the eval's, which its reaper removes
        support.wait_until(lambda: leftovers() == {str(record)}, 60, 0.5)


def reapers_outside_jobs():
    found = set()
    for reaper in processes("-m dash_sandboxes._core.reaping"):
        with contextlib.suppress(psutil.Error):
            if "SLURM_JOB_ID" not in reaper.environ():
                found.add(reaper.pid)
    return found


@pytest.mark.parametrize("provider", ["slurm", pytest.param("apptainer", marks=pytest.mark.slow)])
def test_kept_sandboxes_outlive_the_eval_until_they_are_cleaned_up(provider):
    ours = reapers_outside_jobs()
    log = support.run_eval(f"{TASKS}@plain", "-T", f"provider={provider}", "--no-sandbox-cleanup")
    shells = [sample.metadata["shell"] for sample in log.samples]
    first, second = (re.search(r"instance://(\S+)", shell)[1] for shell in shells)
    support.wait_until(lambda: not reapers_outside_jobs() - ours)

    found = listed()
    assert [found[name]["sample"] for name in (first, second)] == ["1", "2"]
    facts = {
        (each["provider"], each["task"], each["owner"], each["kept"]) for each in found.values()
    }
    assert facts == {(provider, "plain", "dead", True)}

    assert first in support.run_inspect("sandbox", "cleanup", provider, first).stdout
    assert not processes(f"Apptainer instance: .*{first}")
    shell = shells[1].replace(" --pty", "")
    assert support.run("sh", "-c", shell, input="cat 2.txt").stdout == "word2"

    assert second in support.run_inspect("sandbox", "cleanup", provider).stdout
    assert not leftovers()


@pytest.mark.slow
def test_cleanup_inside_an_allocation_ends_our_kept_steps_and_nothing_else(busybox, monkeypatch):
    with allocation(monkeypatch, "--ntasks=3", "--job-name=mine") as job:
        with SyncSandbox(SlurmConfig(image=busybox)) as box:
            options = ("-T", "provider=slurm", "-T", "samples=1", "--no-sandbox-cleanup")
            support.run_eval(f"{TASKS}@plain", *options)
            (kept,) = listed().keys() - {box.id}
            removed = support.run_inspect("sandbox", "cleanup", "slurm").stdout
            assert removed.split() == ["Removed", kept]
            assert box.exec("true").success
        assert leftovers() == {f"job {job}"}
