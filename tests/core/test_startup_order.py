"""Which service starts when, and when a project is ready."""

import asyncio

import pytest

from dash_sandboxes import StartupError
from dash_sandboxes._core.health import first_counted_after, probe_of
from dash_sandboxes._model.project import Dependency, Healthcheck
from tests.core.fakes import sandbox, service, settle

HEALTHY, FINISHED = "service_healthy", "service_completed_successfully"


def after(**conditions):
    return {name: Dependency(condition=each) for name, each in conditions.items()}


def check(*argv):
    return Healthcheck(test=("CMD", *argv), interval=0.001, retries=2)


async def test_independent_services_start_together(engine):
    engine.hold("start a")
    box = sandbox("box", service("a"), service("b"), service())
    start = asyncio.create_task(box.start())
    await settle()
    assert sorted(engine.did("start")) == ["a", "b", "default"]
    assert not start.done()
    engine.let_go("start a")
    await start
    assert list(box.services) == ["default", "a", "b"]


@pytest.mark.parametrize(
    ("condition", "step"),
    [("service_started", "start other"), (HEALTHY, "check other"), (FINISHED, "wait other")],
)
async def test_a_service_waits_for_its_condition(engine, condition, step):
    engine.hold(step)
    engine.exit_codes = {"other": 0} if condition == FINISHED else {}
    other = service("other", command=("serve",), healthcheck=check("0"))
    box = sandbox("box", service(depends_on=after(other=condition)), other)
    start = asyncio.create_task(box.start())
    await settle()
    assert engine.did("start") == ["other"]
    engine.let_go(step)
    await start
    assert engine.did("start") == ["other", "default"]
    assert ("other" in box.services) == (condition != FINISHED)


async def test_a_failed_job_starts_nothing_that_waits_and_ends_what_is_starting(engine):
    engine.hold("start slow")
    engine.exit_codes["job"] = 3
    job = service("job", command=("fail",))
    box = sandbox("box", service(depends_on=after(job=FINISHED)), job, service("slow"))
    with pytest.raises(StartupError, match=r"(?s)exited with code 3.*the log of job") as caught:
        await box.start()
    assert caught.value.service == "job"
    assert (engine.did("start"), engine.did("removed")) == (["job", "slow"], ["box"])


async def test_an_unhealthy_service_fails_only_a_project_that_waits_for_it(engine, caplog):
    secret = {"PASSWORD": "correct-horse"}
    sick = service("sick", healthcheck=check("1", "correct-horse"), environment=secret)
    await sandbox("box", service(), sick).start()
    assert "unhealthy: its check exited with code 1: ${PASSWORD}" in caplog.text
    with pytest.raises(StartupError, match=r"code 1: \$\{PASSWORD\}"):
        await sandbox("box", service(depends_on=after(sick=HEALTHY)), sick).start()


async def test_a_service_that_dies_while_another_starts_is_noticed(engine):
    engine.hold("start slow")
    box = sandbox("box", service(command=("serve",)), service("slow"))
    start = asyncio.create_task(box.start())
    await settle()
    engine.exit_codes["default"] = 1
    engine.let_go("start slow")
    with pytest.raises(StartupError, match="'default' exited with code 1"):
        await start


@pytest.mark.parametrize(
    ("keys", "seconds"),
    [
        ({}, 30),
        ({"interval": 2, "start_interval": 40}, 2),
        ({"interval": 2, "start_period": 10}, 12),
        ({"interval": 2, "start_period": 11}, 15),
        ({"interval": 2, "start_period": 10, "start_interval": 40}, 40),
    ],
)
def test_no_check_counts_before_dockers_would(keys, seconds):
    assert first_counted_after(probe_of(Healthcheck(test=("CMD", "x"), **keys), None)) == seconds
