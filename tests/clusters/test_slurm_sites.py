"""Slurm as sites set it up: limits that no task asked for, time limits and several clusters."""

import os
import shutil

import psutil
import pytest

from dash_sandboxes import ConfigError, EngineError, SlurmConfig, SyncSandbox, UnsupportedError
from dash_sandboxes._engines.slurm import checks, granted, node_checks, queue, request
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._runtime.logs import warn_once
from dash_sandboxes._runtime.loop import call, call_sync
from dash_sandboxes._runtime.once import Once, per_process
from tests import support
from tests.clusters.helpers import allocation, doctor, path_without, script, squeue

pytestmark = pytest.mark.usefixtures("nothing_left")

GIB = 1 << 30


@pytest.fixture(autouse=True)
def nothing_is_remembered(monkeypatch):
    warn_once.cache_clear()
    monkeypatch.setattr(queue, "_waiting", per_process(Once))


@pytest.fixture
def before_srun(tmp_path, monkeypatch):
    """Puts lines of shell in front of the real srun."""

    def wrap(lines):
        (tmp_path / "bin").mkdir()
        script(tmp_path / "bin" / "srun", f'{lines}\nexec {shutil.which("srun")} "$@"')
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")

    return wrap


@pytest.fixture
def on_one_cpu(tmp_path):
    """srun's options that hold a job to its CPU, as task/affinity and ConstrainCores do."""
    if os.cpu_count() == 1:
        pytest.skip("one CPU is all that this machine has")
    hold = f"taskset --cpu-list --pid {min(os.sched_getaffinity(0))} $SLURM_TASK_PID >&2"
    return (f"--task-prolog={script(tmp_path / 'prolog', hold)}",)


def test_a_cpu_limit_that_the_task_never_set_is_one_warning(busybox, on_one_cpu, caplog):
    for _ in range(2):
        with SyncSandbox(SlurmConfig(image=busybox, srun_args=on_one_cpu)) as box:
            assert box.exec("nproc").stdout == "1\n"
    assert caplog.text.count("holds a sample's job to 1 of the node's CPUs") == 1


def test_strict_mode_refuses_that_limit_until_the_task_sets_it(busybox, on_one_cpu, monkeypatch):
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    with pytest.raises(UnsupportedError, match=r"1 of the node's CPUs.*`cpus`"):
        SyncSandbox(SlurmConfig(image=busybox, srun_args=on_one_cpu)).start()
    with SyncSandbox(SlurmConfig(image=busybox, srun_args=on_one_cpu, cpus=1)) as box:
        assert box.exec("nproc").stdout == "1\n"


@pytest.fixture
def node(monkeypatch):
    """A node of 64 CPUs and 256 GiB, which holds a job to what it is given."""
    memory = psutil.virtual_memory()._replace(total=256 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")  # one core

    def hold(cpus, ceiling):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cpus)))
        monkeypatch.setattr(granted, "memory_ceiling", lambda: ceiling)

    return hold


def project_of(*services):
    named = zip(("default", "second"), services, strict=False)
    given = {name: {"image": "localhost/x"} | each for name, each in named}
    return resolve({"services": given}, SlurmConfig).project


@pytest.mark.parametrize(
    ("cpus", "ceiling", "services", "said"),
    [
        (64, float("inf"), [{}], None),
        (62, 1 << 63, [{}], None),  # cores kept for the system, and cgroup v1's "no limit"
        (2, 4 * GIB, [{}], "2 of the node's CPUs and 4,096 MiB of memory,"),
        (64, 4 * GIB, [{}], "4,096 MiB of memory,"),
        (2, 4 * GIB, [{"mem_limit": "3g"}], "2 of the node's CPUs,"),
        (2, 4 * GIB, [{"cpus": 2, "mem_reservation": "64m"}], "4,096 MiB of memory,"),
        (2, 4 * GIB, [{"cpus": 2, "mem_limit": "3g"}], None),
        (
            2,
            4 * GIB,
            [{"cpus": 2, "mem_limit": "3g"}, {}],
            "2 of the node's CPUs and 4,096 MiB of memory,",
        ),
    ],
)
def test_the_warning_gives_what_the_job_got_where_that_is_enforced(
    node, caplog, cpus, ceiling, services, said
):
    node(cpus, ceiling)
    project = project_of(*services)
    granted.warn_of_unasked(project.services.values(), request.resources_of(project, SlurmConfig()))
    assert [f"job to {said}" in message for message in caplog.messages] == [True] * bool(said)


@pytest.mark.parametrize(("ceiling", "left"), [(4 * GIB, None), (float("inf"), 64 << 20)])
async def test_a_reservation_is_met_by_a_job_whose_memory_is_its_own(node, ceiling, left):
    node(2, ceiling)
    project = project_of({"mem_reservation": "64m"})
    fitted = await granted.fit(
        project.services["default"], "apptainer", request.resources_of(project, SlurmConfig())
    )
    assert fitted.limits.memory_reservation == left


def test_doctor_gives_the_limits_of_a_task_that_sets_none(node):
    node(2, 4 * GIB)
    assert node_checks.job_limits().detail.endswith("2 of the node's CPUs and 4,096 MiB of memory")


def test_the_login_nodes_ulimits_stay_there_and_the_sites_variables_arrive(
    busybox, before_srun, tmp_path, monkeypatch
):
    monkeypatch.setenv("SLURM_WCKEY", "project")
    monkeypatch.setenv("SLURM_SACK_SOCKET", str(tmp_path / "sack.socket"))
    monkeypatch.setenv("SLURM_OOM_KILL_STEP", "1")  # as in a job under OOMKillStep
    before_srun(f"ulimit -S -t 900; env >{tmp_path}/given")
    assert support.run("srun", "sh", "-c", "ulimit -t").stdout == "900\n"
    with SyncSandbox(SlurmConfig(image=busybox)) as box:
        assert box.exec("ulimit -t").stdout == "unlimited\n"
    expected = {"SLURM_WCKEY=project", f"SLURM_SACK_SOCKET={tmp_path}/sack.socket"}
    assert {*expected, "SLURM_OOM_KILL_STEP=0"} <= {*(tmp_path / "given").read_text().splitlines()}


def test_a_job_over_the_partitions_time_is_withdrawn_without_the_long_wait(busybox):
    with pytest.raises(EngineError, match=r"(?s)never start.*PartitionTimeLimit.*time_limit"):
        SyncSandbox(SlurmConfig(image=busybox, partition="short", queue_timeout=100)).start()
    assert squeue("%i", "--states=PENDING") == []


@pytest.mark.parametrize(
    ("partitions", "reason", "is_hopeless"),
    [
        ("a", "QOSMaxWallDurationPerJobLimit", True),
        ("a", "AssocMaxMemPerJob", True),
        ("a", "QOSMaxJobsPerUserLimit", False),
        ("a", "AssocGrpWallLimit", False),
        ("a", "Resources", False),
        ("a,b", "PartitionTimeLimit", False),
    ],
)
async def test_only_a_limit_on_the_job_itself_ends_its_wait(
    monkeypatch, partitions, reason, is_hopeless
):
    async def listing(*_):
        return f"other|a|PartitionTimeLimit\nours+keep|{partitions}|{reason}\n"

    monkeypatch.setattr(queue, "listing", listing)
    assert await call(queue.hopeless_reason("ours+keep")) == (reason if is_hopeless else None)


# What srun says under EnforcePartLimits, which cannot be on while the test above needs it off.
REFUSES_FOUR_HOURS = """case "$*" in *--time=240*)
echo 'srun: error: Unable to create step for job 1: Requested time limit is invalid' \\
'(missing or exceeds some limit)' >&2; exit 1
esac"""


def test_a_time_that_slurm_refuses_fails_a_job_but_not_a_step(busybox, before_srun, monkeypatch):
    before_srun(REFUSES_FOUR_HOURS)
    with pytest.raises(EngineError, match=r"Lower SlurmConfig\.time_limit"):
        SyncSandbox(SlurmConfig(image=busybox, partition="short")).start()
    with (
        allocation(monkeypatch, "--partition=short", "--time=10"),
        SyncSandbox(SlurmConfig(image=busybox)) as box,
    ):
        assert box.exec("true").success


def test_a_job_meant_for_another_cluster_does_not_run_on_this_one(busybox, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "other")
    with pytest.raises(ConfigError, match=r"(?s)is other.*cluster, test.*SLURM_CONF"):
        SyncSandbox(SlurmConfig(image=busybox)).start()
    (check,) = call_sync(checks.run_checks())
    assert (check.status, "SLURM_CLUSTERS" in check.detail) == ("fail", True)
    with pytest.raises(ConfigError, match="SLURM_CONF"):
        request.check_extra_arguments(("--clusters=other",))

    monkeypatch.setenv("SLURM_CLUSTERS", "other,test")
    with SyncSandbox(SlurmConfig(image=busybox)) as box:
        assert box.exec("true").success
    monkeypatch.delenv("SLURM_CLUSTERS")  # the check for leftovers runs squeue


@pytest.mark.parametrize(
    ("partition", "status"),
    [("", "ok"), ("short", "warn"), ("normal,short", "warn"), ("x", "skip")],
)
def test_doctor_compares_the_default_time_with_the_partitions(monkeypatch, partition, status):
    monkeypatch.setenv("SLURM_PARTITION", partition)
    check = checks.time_limit(support.run("scontrol", "--oneliner", "show", "partition").stdout)
    assert check.status == status
    assert ("at most 1800" in (check.fix or "")) == (status == "warn")


def test_a_partitions_time_may_be_in_days():
    assert checks.time_limit("PartitionName=a Default=YES MaxTime=1-00:00:00").status == "ok"


def test_doctor_finds_a_site_that_kills_a_job_for_its_memory():
    settings = support.run("scontrol", "show", "config").stdout
    assert checks.out_of_memory(settings).status == "ok"
    killing = settings.replace("Params     = (null)", "Params     = UsePss,OverMemoryKill")
    assert checks.out_of_memory(killing).status == "warn"


def test_doctor_runs_each_engines_checks_on_the_node(before_srun, tmp_path):
    limit = script(tmp_path / "prolog", "prlimit --cpu=900 --pid $SLURM_TASK_PID")
    before_srun(f"export SLURM_TASK_PROLOG={limit}")
    code, found = doctor("slurm")
    assert code == 0
    assert tuple(dict.fromkeys(check["name"] for check in found)) == checks.NAMES
    by_name = {check["name"]: check for check in found}
    assert by_name["Job"]["status"] == by_name["Latency"]["status"] == "ok"
    assert any(c["name"] == "Apptainer" and "900 s of CPU time" in c["detail"] for c in found)
    assert "not on the PATH" not in by_name["Podman"]["detail"]


@pytest.mark.slow
def test_doctor_examines_a_node_on_which_no_sandbox_starts(tmp_path):
    path = path_without(tmp_path / "bin", "apptainer", "podman")
    code, found = doctor("slurm", env={"PATH": path})
    statuses = {check["name"]: check["status"] for check in found}
    assert code == 1
    assert [statuses[name] for name in ("Job", "Latency", "Limits")] == ["fail", "ok", "warn"]
    assert {statuses[engine] for engine in ("Apptainer", "Podman", "oci")} == {"skip"}


def test_doctor_skips_what_needs_a_job_when_none_starts(monkeypatch):
    monkeypatch.setenv("SLURM_PARTITION", "short")
    monkeypatch.setattr(checks, "_JOB_SECONDS", 3600)
    monkeypatch.setattr(checks, "_QUEUE_SECONDS", 0.5)
    last = call_sync(checks.run_checks())[-1]
    assert (last.name, last.status) == ("Job", "skip")
