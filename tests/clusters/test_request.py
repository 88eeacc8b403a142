"""What is asked of Slurm, and what a node makes of what it was given. No job runs here."""

import pytest

from dash_sandboxes import ConfigError, SlurmConfig
from dash_sandboxes._engines.slurm import granted, request
from dash_sandboxes._engines.slurm.request import Resources
from dash_sandboxes._loading.resolve import resolve
from dash_sandboxes._model.project import Gpus, Limits, Service
from dash_sandboxes._runtime.memory import memory_ceiling

MIB = 1 << 20
GPU = {
    "deploy": {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"], "count": 2}]}}}
}


@pytest.mark.parametrize(
    ("services", "expected"),
    [
        ([{}], (1, None, 0)),
        ([{"cpus": 1.5, "mem_limit": "1g"}], (2, 1024 + 128, 0)),
        ([{"cpu_quota": 300_000, "mem_reservation": "64m"}], (3, None, 0)),
        ([{"mem_reservation": "8g"}], (1, 8192 + 512 + 128, 0)),
        ([{"mem_limit": "1g", "mem_reservation": "64m"}], (1, 1024 + 128, 0)),
        ([{"mem_limit": "1g"}, {"mem_reservation": "64m"}], (1, 1024 + 64 + 512 + 128, 0)),
        ([{"cpus": 0.1}, {"cpus": 0.2}, {"cpus": 2.7}], (3, None, 0)),
        ([{"mem_limit": "1g"}, {}], (1, 1024 + 512 + 128, 0)),
        ([{"mem_limit": "1g", "network_mode": "bridge"}], (1, 1024 + 128 + 160, 0)),
        ([GPU, {"gpus": "all"}], (1, None, 3)),
    ],
)
def test_a_compose_files_requests_become_the_jobs(services, expected):
    names = ("default", "second", "third")
    given = {
        name: {"image": "localhost/x", "network_mode": "none"} | each
        for name, each in zip(names, services, strict=False)
    }
    resources = request.resources_of(
        resolve({"services": given}, SlurmConfig).project, SlurmConfig()
    )
    assert (resources.cpus, resources.memory_mib, resources.gpus) == expected


def test_gpus_are_asked_for_and_a_step_takes_none_of_the_others():
    def arguments(gpus, allocation):
        resources = Resources(cpus=1, memory_mib=None, gpus=gpus)
        return set(request.srun_arguments(SlurmConfig(account="lab"), resources, "x", allocation))

    assert {"--gres=gpu:2", "--account=lab"} <= arguments(2, None)
    assert {"--gres=none", "--mem=0", "--exact", "--jobid=7"} <= arguments(0, "7")


@pytest.mark.parametrize(
    ("fields", "allocation"),
    [
        ({}, "7"),
        ({"partition": "normal"}, "7"),
        ({"partition": "gpu"}, None),
        ({"account": "b"}, None),
    ],
)
def test_another_partition_or_account_leaves_the_allocation(fields, allocation):
    inside = {"SLURM_JOB_ID": "7", "SLURM_JOB_PARTITION": "normal", "SLURM_JOB_ACCOUNT": "a"}
    assert request.allocation_for(SlurmConfig(**fields), inside) == allocation


@pytest.mark.parametrize(
    "argument", ["--pty", "--output=x", "--out=x", "--lab", "-n2", "--time=0", "high", "--", "-"]
)
def test_extra_arguments_that_would_break_the_job_are_refused(argument):
    request.check_extra_arguments(("--qos=high", "-wn1", "--time-min=5"))
    with pytest.raises(ConfigError, match=argument):
        request.check_extra_arguments((argument,))


@pytest.mark.parametrize(
    ("line", "folder", "file"),
    [("0::/job/step", "", "memory.max"), ("4:memory:/job/step", "memory", "memory.limit_in_bytes")],
)
def test_the_memory_ceiling_is_the_lowest_above_us(tmp_path, line, folder, file):
    (step := tmp_path / folder / "job" / "step").mkdir(parents=True)
    (step / file).write_text("max\n")
    (step.parent / file).write_text("4096\n")
    (tmp_path / "membership").write_text(f"2:cpu:/other\n{line}\n")
    assert memory_ceiling(tmp_path / "membership", tmp_path) == 4096


@pytest.mark.parametrize(("ceiling", "left"), [(192 * MIB, None), (float("inf"), 64 * MIB)])
async def test_apptainer_is_left_only_the_limit_that_slurm_does_not_enforce(
    monkeypatch, ceiling, left
):
    monkeypatch.setattr(granted, "memory_ceiling", lambda: ceiling)
    service = Service(name="default", limits=Limits(memory=64 * MIB))
    fitted = await granted.fit(service, "apptainer", Resources(cpus=1, memory_mib=192, gpus=0))
    assert fitted.limits.memory == left


async def test_podman_gets_the_gpus_that_slurm_granted(monkeypatch):
    monkeypatch.setenv("SLURM_STEP_GPUS", "2,3")
    service = Service(name="default", gpus=(Gpus(ids=("0", "1")),))
    fitted = await granted.fit(service, "podman", Resources(cpus=1, memory_mib=None, gpus=2))
    assert fitted.gpus[0].ids == ("2", "3")
