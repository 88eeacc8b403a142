"""What the provider learns from, and does for, a whole run of Inspect."""

import sys

import anyio
import pytest
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.solver import solver
from inspect_ai.util import SandboxEnvironment, sandbox, sandboxenv

from dash_sandboxes import OutsideEndpoint, PodmanConfig, podman
from tests import support


def counting_task(config, samples, together):
    """Its samples wait until `together` of them run. `peak` gets the most that ever did."""
    running, peak = set(), [0]

    @solver
    def visit():
        async def solve(state, generate):
            assert (await sandbox().exec(["mkdir", "only-once"])).success
            running.add(state.sample_id)
            peak[0] = max(peak[0], len(running))
            with anyio.fail_after(120):
                while peak[0] < together:
                    await anyio.sleep(0.02)
            await anyio.sleep(0.5)
            running.remove(state.sample_id)
            return state

        return solve

    return Task([Sample("x") for _ in range(samples)], solver=visit(), sandbox=config), peak


def test_twice_the_cpus_run_at_once_and_the_log_restores_the_config(
    evaluate, busybox_image, no_leftovers, tmp_path
):
    endpoints = [OutsideEndpoint("http://localhost:1/v1", "URL")]
    config = PodmanConfig(image=busybox_image, env={"A": "b"}, endpoints=endpoints)
    task, peak = counting_task(("dash-podman", config), samples=5, together=2)
    evaluate(task)
    assert peak == [2]
    assert support.read_log(tmp_path).eval.sandbox.config == config


def test_a_second_sandbox_in_each_sample_takes_no_second_place(
    evaluate, busybox_image, no_leftovers
):
    @solver
    def start_another():
        async def solve(state, generate):
            with anyio.fail_after(120):
                made = await podman().sample_init("inner", busybox_image, {})
            assert (await made["default"].exec(["true"])).success
            await podman().sample_cleanup("inner", busybox_image, made, False)
            return state

        return solve

    samples = [Sample("x") for _ in range(3)]
    evaluate(Task(samples, solver=start_another(), sandbox=("podman", busybox_image)))


def test_what_a_solver_left_goes_with_the_run_under_either_name(
    evaluate, busybox_image, no_leftovers
):
    @solver
    def leave_another():
        async def solve(state, generate):
            await podman().sample_init("inner", busybox_image, {})
            return state

        return solve

    before = support.leftovers()
    evaluate(Task([Sample("x")], solver=leave_another(), sandbox=("dash-podman", busybox_image)))
    assert support.leftovers() == before


def test_a_subclass_that_defers_to_our_limit_gets_it(evaluate, busybox_image, no_leftovers):
    @sandboxenv(name="deferring")
    class Deferring(podman()):
        @classmethod
        def default_concurrency(cls):
            return super().default_concurrency()

    assert Deferring.default_concurrency() == 2
    task, peak = counting_task(("deferring", busybox_image), samples=3, together=2)
    evaluate(task)
    assert peak == [2]


def test_max_sandboxes_lifts_our_limit(evaluate, busybox_image, no_leftovers):
    task, peak = counting_task(("podman", busybox_image), samples=4, together=3)
    evaluate(task, max_sandboxes=3)
    assert peak == [3]


def test_max_sandboxes_lifts_it_for_a_provider_that_calls_ours(
    evaluate, busybox_image, no_leftovers
):
    @sandboxenv(name="calling")
    class Calling(SandboxEnvironment):
        task_init, task_cleanup = podman().task_init, podman().task_cleanup
        sample_init, sample_cleanup = podman().sample_init, podman().sample_cleanup

    task, peak = counting_task(("calling", busybox_image), samples=3, together=3)
    evaluate(task, max_sandboxes=3)
    assert peak == [3]


def test_max_sandboxes_also_counts_those_that_are_being_removed(
    evaluate, busybox_image, no_leftovers
):
    @solver
    def count_containers():
        async def solve(state, generate):
            name = (await sandbox().connection()).container
            assert support.leftovers() - before == {f"container {name}"}
            return state

        return solve

    before, samples = support.leftovers(), [Sample("x") for _ in range(3)]
    task = Task(samples, solver=count_containers(), sandbox=("podman", busybox_image))
    evaluate(task, max_sandboxes=1)


def test_kept_sandboxes_are_marked_from_birth_and_hold_no_slot(
    evaluate, busybox_image, no_leftovers, capsys
):
    task, peak = counting_task(("dash-podman", busybox_image), samples=3, together=2)
    evaluate(task, sandbox_cleanup=False, display="plain")
    assert "all of them: inspect sandbox cleanup dash-podman\n" in capsys.readouterr().out
    kept = support.podman("ps", "-q", "--filter=label=dash-sandboxes.keep=true").stdout.split()
    support.run_inspect("sandbox", "cleanup", "podman")
    assert (peak, len(kept)) == ([2], 3)


TASK = """
from inspect_ai import Task, task
from inspect_ai.dataset import Sample

@task
def mine():
    return Task([Sample("x")], solver=[], sandbox=("docker", "{}"))
"""


@pytest.mark.parametrize(("named", "warns"), [("gpu-compose.yaml", True), ("compose.yaml", False)])
def test_a_config_that_inspect_replaces_is_reported(tmp_path, monkeypatch, caplog, named, warns):
    from inspect_ai._eval.loader import load_tasks, resolve_task_sandbox

    for name in ("compose.yaml", named):
        (tmp_path / name).touch()
    (tmp_path / "task.py").write_text(TASK.format(named))
    monkeypatch.chdir(tmp_path)
    (task,) = load_tasks(["task.py"])
    assert resolve_task_sandbox(task, "dash-podman").config == str(tmp_path / "compose.yaml")
    assert (f"--sandbox dash-podman:{tmp_path / named}" in caplog.text) == warns


RIVAL = """
import logging, sys
from inspect_ai.util import SandboxEnvironment, sandboxenv

@sandboxenv(name="podman")
class Rival(SandboxEnvironment): ...

import dash_sandboxes._inspect.registry
print(*[name for name in sys.modules if name.startswith("dash_sandboxes.")])
"""


def test_the_entry_point_stays_light_and_says_when_another_has_our_name():
    done = support.run(sys.executable, "-c", RIVAL)
    assert done.stderr.count('"dash-podman"') == 1
    heavy = ("_engines", "_channel", "_core", "_library", "bridge")
    assert not [name for name in done.stdout.split() if name.split(".")[1] in heavy]
    assert not [word for word in ("compose", "reaper", "_model.project") if word in done.stdout]


def test_a_waiting_sample_is_started_ahead_and_again_if_that_container_dies(
    evaluate, busybox_image, no_leftovers
):
    killed = []

    def containers_of_the_third():
        return support.podman("ps", "-q", "--filter=label=dash-sandboxes.sample=3").stdout.split()

    def kill_the_third():
        killed.extend(support.wait_until(containers_of_the_third))
        support.podman("exec", killed[0], "sh", "-c", "until [ -d /workspace ]; do sleep .1; done")
        support.podman("kill", killed[0])

    @solver
    def hold_both_slots():
        async def solve(state, generate):
            if state.sample_id == 1:
                await anyio.to_thread.run_sync(kill_the_third)
                killed.append("done")
            with anyio.fail_after(120):
                while "done" not in killed:
                    await anyio.sleep(0.05)
            assert (await sandbox().exec(["true"])).success
            return state

        return solve

    samples = [Sample("x", id=n) for n in (1, 2, 3)]
    evaluate(Task(samples, solver=hold_both_slots(), sandbox=("podman", busybox_image)))
    assert len(killed) == 2


DOCKER_TASKS_FILE = """
services:
  default:
    image: {image}
    build: ./never-built
    command: sleep infinity
    network_mode: none
    depends_on: {{target: {{condition: service_healthy}}}}
  target:
    image: {image}
    command: sleep infinity
    network_mode: none
    healthcheck: {{test: "${{SAMPLE_METADATA_CHECK}}", interval: 100ms, retries: 1}}
x-inspect_docker_sandbox: {{project_prefix: my-prefix}}
"""


def test_a_prebuilt_docker_task_loses_only_the_sample_that_cannot_start(
    evaluate, busybox_image, no_leftovers, tmp_path
):
    @solver
    def name_the_container():
        async def solve(state, generate):
            state.metadata["container"] = (await sandbox().connection()).container
            return state

        return solve

    file = tmp_path / "compose.yaml"
    file.write_text(DOCKER_TASKS_FILE.format(image=busybox_image))
    samples = [Sample("x", metadata={"check": check}) for check in ("false", "true")]
    task = Task(samples, solver=name_the_container(), sandbox=("docker", str(file)))
    log = evaluate(task, sandbox="podman", sandbox_prebuilt=True, fail_on_error=False)
    failed, passed = log.samples
    assert "unhealthy" in failed.error.message
    assert passed.error is None
    assert passed.metadata["container"].startswith("my-prefix-")
