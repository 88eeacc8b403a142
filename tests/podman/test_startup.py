"""Order, health checks, jobs and failures, with real containers."""

import asyncio
import re

import pytest

from dash_sandboxes._core import health
from dash_sandboxes._errors import ConfigError, StartupError
from dash_sandboxes._model.project import Healthcheck
from tests import support
from tests.podman.support import build_project, compose, leftovers, podman_only, running

IDLE = "image: BUSYBOX, network_mode: none, command: sleep infinity"
OFFLINE = "image: BUSYBOX, network_mode: none"
FAILING = "healthcheck: {test: 'echo not yet; exit 3', interval: 100ms, retries: 2}"


def services(**definitions):
    lines = [f"  {name}: {{{text}}}" for name, text in definitions.items()]
    return compose("\n".join(["services:", *lines, "volumes: {notes: {}}"]))


def after(name, condition, **more):
    extra = "".join(f", {key}: {value}" for key, value in more.items())
    return f"depends_on: {{{name}: {{condition: service_{condition}{extra}}}}}"


def script(text):
    return f"{OFFLINE}, volumes: ['notes:/n'], command: [sh, -c, '{text}']"


@pytest.fixture(autouse=True)
def nothing_is_left():
    before = leftovers()
    yield
    assert leftovers() == before


async def failure_of(project):
    with pytest.raises(StartupError) as raised:
        async with running(project):
            pass
    return raised.value


async def test_each_condition_holds_before_its_dependant_starts():
    project = services(
        job=script("sleep 0.3; echo job >> /n/log"),
        server=script("sleep 0.3; echo server >> /n/log; exec sleep 1d")
        + f", {after('job', 'completed_successfully')}"
        + ", healthcheck: {test: [CMD, grep, server, /n/log], interval: 10m}",
        default=script("echo default >> /n/log; exec sleep 1d") + f", {after('server', 'healthy')}",
        unawaited=script("sleep 1; touch /n/late; exec sleep 1d")
        + ", healthcheck: {test: test -e /n/late, interval: 10m}",
    )
    async with running(project) as sample:
        assert list(sample.services) == ["default", "server", "unawaited"]
        assert await sample.out("cat /n/log; ls /n/late") == "job\nserver\ndefault\n/n/late"


async def test_independent_services_start_side_by_side():
    def meets(me, other):
        check = f"healthcheck: {{test: test -e /n/{other}, interval: 20s}}"
        return script(f"touch /n/{me}; exec sleep 1d") + f", {check}"

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DASH_SANDBOXES_STRICT", "1")
        async with running(services(default=meets("a", "b"), other=meets("b", "a"))) as sample:
            assert await sample.out("ls /n | xargs") == "a b"


async def test_a_service_that_exits_0_gets_no_sandbox():
    async with running(services(default=IDLE, setup=f"{OFFLINE}, command: 'true'")) as sample:
        assert list(sample.services) == ["default"]


async def test_a_failed_job_stops_its_dependant_and_shows_its_output_without_secrets(commands):
    job = script("echo wrong key $$KEY; exit 7") + ", environment: {KEY: hunter2hunter2}"
    project = services(job=job, default=f"{IDLE}, {after('job', 'completed_successfully')}")
    error = await failure_of(project)
    assert error.service == "job"
    assert str(error) == "Service 'job' exited with code 7. Its last output:\nwrong key ${KEY}"
    assert not any("service=default" in line for line in commands())


@pytest.mark.parametrize(
    ("definitions", "culprit", "words"),
    [
        ({"default": IDLE, "b": script("echo boom; exit 1")}, "b", "exited with code 1.*\nboom"),
        ({"default": IDLE, "b": f"{OFFLINE}, command: /missing"}, "b", "could not start.*/missing"),
        ({"default": f"{OFFLINE}, command: /missing, init: true"}, "default", "127.*\n.*/missing"),
        ({"default": f"{OFFLINE}, command: 'true'"}, "default", "must keep running"),
        ({"default": f"{IDLE}, user: stranger"}, "default", "stranger"),
        (
            {"default": f"{IDLE}, {after('b', 'healthy')}", "b": f"{IDLE}, {FAILING}"},
            "b",
            "unhealthy: its check exited with code 3: not yet",
        ),
        ({"default": f"{IDLE}, {after('b', 'healthy')}", "b": IDLE}, "b", "has no health check"),
        (
            {"default": IDLE, "b": script("sleep 1; exit 9") + ", healthcheck: {test: 'false'}"},
            "b",
            "exited with code 9",
        ),
    ],
)
async def test_a_failure_names_the_service(definitions, culprit, words):
    error = await failure_of(services(**definitions))
    assert error.service == culprit
    assert re.search(words, str(error)), error


async def test_an_entrypoint_that_fails_before_an_idle_command_is_noticed(tmp_path):
    dockerfile = 'FROM BUSYBOX\nENTRYPOINT ["sh", "-c", "printf \'no\\\\033[2J\'; exit 5"]'
    error = await failure_of(build_project(tmp_path, dockerfile))
    assert str(error).endswith("exited with code 5. Its last output:\nno\\x1b[2J")


async def test_an_unhealthy_service_that_nothing_waits_for_passes_with_a_warning(caplog):
    optional = after("b", "healthy", required="false")
    project = services(default=f"{IDLE}, {optional}", b=f"{IDLE}, {FAILING}")
    async with running(project) as sample:
        assert list(sample.services) == ["default", "b"]
    assert sum("'b' is running but unhealthy" in line for line in caplog.messages) == 1


async def test_strict_mode_fails_an_unhealthy_service(monkeypatch):
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    assert "unhealthy" in str(await failure_of(services(default=f"{IDLE}, {FAILING}")))


async def test_a_service_that_restarts_is_waited_for():
    flaky = "echo >> /n/runs; [ $$(wc -l < /n/runs) -ge 3 ] || exit 1; touch /up; exec sleep 1d"
    job = "echo >> /n/tries; [ $$(wc -l < /n/tries) -ge 2 ]"
    project = services(
        default=script(flaky) + ", restart: always, healthcheck: {test: test -e /up}",
        job=script(job) + ", restart: on-failure",
        last=f"{IDLE}, {after('job', 'completed_successfully')}",
    )
    async with running(project) as sample:
        assert await sample.out("wc -l < /n/runs; wc -l < /n/tries") == "3\n2"


async def test_a_job_that_never_ends_meets_a_deadline_that_can_be_set(monkeypatch):
    project = services(job=IDLE, default=f"{IDLE}, {after('job', 'completed_successfully')}")
    monkeypatch.setenv("DASH_SANDBOXES_START_TIMEOUT", "2")
    error = await failure_of(project)
    assert (error.service, "DASH_SANDBOXES_START_TIMEOUT" in error.remedy) == ("job", True)
    monkeypatch.setenv("DASH_SANDBOXES_START_TIMEOUT", "soon")
    with pytest.raises(ConfigError, match="number of seconds"):
        await failure_of(project)


@podman_only
async def test_a_slow_engine_has_its_own_deadline_and_uses_none_of_the_checks(
    tmp_path, monkeypatch
):
    slow = 'case " $* " in *" run "*) sleep 1;; esac'
    monkeypatch.setenv("PATH", support.wrap_podman(tmp_path, slow))
    monkeypatch.setenv("DASH_SANDBOXES_STRICT", "1")
    check = "healthcheck: {test: 'true', interval: 100ms, retries: 1}"
    async with running(services(default=f"{IDLE}, {check}")) as sample:
        await sample.out("true")
    monkeypatch.setenv("DASH_SANDBOXES_START_TIMEOUT", "0.5")
    assert "did not start in 0.5 s" in str(await failure_of(services(default=IDLE)))


@pytest.mark.parametrize("word", ["volume create", "run --detach", "exec --workdir"])
@podman_only
async def test_a_cancelled_start_leaves_nothing(commands, word):
    async def start():
        async with running(services(default=script("sleep 1d"), b=IDLE)):
            await asyncio.Event().wait()

    task = asyncio.create_task(start())
    while not any(word in line for line in commands()) and not task.done():
        await asyncio.sleep(0.005)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


CHECK = Healthcheck(test=("CMD", "check"), interval=5, retries=7)


@pytest.mark.parametrize(
    ("service", "image", "expected"),
    [
        (None, None, None),
        (Healthcheck(interval=1), None, None),
        (Healthcheck(test=("NONE",)), CHECK, None),
        (None, CHECK, health.Probe(("check",), 5, 30, 7, 0, 5)),
        (Healthcheck(interval=1, start_period=2), CHECK, health.Probe(("check",), 1, 30, 7, 2, 5)),
        (
            Healthcheck(test=("CMD-SHELL", "a b")),
            None,
            health.Probe(("/bin/sh", "-c", "a b"), 30, 30, 3, 0, 5),
        ),
    ],
)
def test_a_check_is_the_services_then_the_images_then_dockers(service, image, expected):
    assert health.probe_of(service, image) == expected


async def test_frequent_probes_do_not_use_up_the_retries():
    timing = "interval: 400ms, retries: 2, start_period: 500ms"
    check = f"{{test: 'cat /proc/uptime >> /probes; false', {timing}}}"
    async with running(services(default=f"{IDLE}, healthcheck: {check}")) as sample:
        times = [float(line.split()[0]) for line in (await sample.out("cat /probes")).splitlines()]
        born = int(await sample.out("cut -d' ' -f22 /proc/1/stat")) / 100
    assert times[-1] - born >= 0.5 + 2 * 0.4
