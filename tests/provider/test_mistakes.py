"""A mistake in a config or on the host shows as a few lines with the remedy."""

import sys

import pytest
from inspect_ai.log import read_eval_log
from rich.traceback import Traceback

from dash_sandboxes import ConfigError, EngineError, UnsupportedError
from dash_sandboxes._inspect.failures import as_inspect_expects
from dash_sandboxes._inspect.prerequisites import also_as_prerequisite
from tests import support

TASKS = """
import subprocess
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver
from inspect_ai.util import sandbox
from dash_sandboxes import BridgeConfig, PodmanConfig

@solver
def lose_the_container():
    async def solve(state, generate):
        name = (await sandbox().connection()).container
        subprocess.run(["podman", "rm", "-ft0", name], check=True, capture_output=True)
        await sandbox().exec(["true"])
        return state
    return solve

def using(*sandbox):
    return Task([Sample("x")], solver=lose_the_container(), scorer=includes(), sandbox=sandbox)
"""
# Each task's sandbox, and how its error begins and goes on.
MISTAKES = {
    "no_image": ('"podman", PodmanConfig(image="localhost/none")', "ImageError: The", "load it"),
    "bad_build": ('"podman", "failing.Dockerfile"', "ImageError: The build", "and run again"),
    "bad_dockerfile": ('"podman", "bad.Dockerfile"', "PrerequisiteError: ", "Did you mean 'FROM'"),
    "no_file": ('"podman", "[red].yaml"', "PrerequisiteError: ", "/[red].yaml does not exist"),
    "bad_yaml": ('"podman", "bad.yaml"', "PrerequisiteError: ", "Check the indentation"),
    "no_metadata": ('"podman", "by-sample.yaml"', "ConfigError: ", "SAMPLE_METADATA_SIZE"),
    "bad_command": ('"podman", "command.yaml"', "StartupError: ", "Check the service's `command`"),
    "no_binding": ('"bridge", BridgeConfig(binding_dir=".", user_id="a")', "Error: ", "a.json"),
    "removed": (f'"podman", PodmanConfig(image="{support.BUSYBOX}")', "EngineError: ", ""),
}
SERVICE = f"services:\n  default:\n    image: {support.BUSYBOX}\n    network_mode: none\n"
FILES = {
    "failing.Dockerfile": f"FROM {support.BUSYBOX}\nRUN exit 3\n",
    "bad.Dockerfile": "FORM scratch\n",
    "bad.yaml": "services: [\n",
    "by-sample.yaml": SERVICE + "    mem_limit: ${SAMPLE_METADATA_SIZE:?}\n",
    "command.yaml": SERVICE + "    command: [no-such-program]\n",
}


def evaluate_in(folder, tasks, files, *options, env=None):
    """All that `inspect eval` printed, with its folded lines joined."""
    for name, text in files.items():
        (folder / name).write_text(text)
    made = (f"@task\ndef {name}(): return using({sandbox})\n" for name, sandbox in tasks.items())
    (folder / "tasks.py").write_text(TASKS + "".join(made))
    command = support.eval_command("tasks.py", *options, log_dir=folder)
    done = support.run(*command, cwd=folder, env={"COLUMNS": "1000"} | (env or {}), check=False)
    print(done.stdout, done.stderr)
    return " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize("backend", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def test_a_task_ends_with_the_error_alone(backend, busybox_image, no_leftovers, tmp_path):
    tasks = {name: sandbox for name, (sandbox, *_) in MISTAKES.items()}
    shown = evaluate_in(tmp_path, tasks, FILES, env={"INSPECT_ASYNC_BACKEND": backend})
    assert "Traceback" not in shown
    logs = {log.eval.task: log for log in map(read_eval_log, tmp_path.glob("*.eval"))}
    for name, (_, start, remedy) in MISTAKES.items():
        panel = shown.rpartition(f"{name} (1 sample)")[2].partition("Task interrupted")[0]
        assert start in panel
        assert remedy in panel
        assert logs[name].status == "error"
        assert not [sample for sample in logs[name].samples or () if sample.scores]
    assert "in sample_init" in logs["no_image"].error.traceback


def test_a_host_with_no_engine_says_how_to_get_each(tmp_path):
    tasks = {name: f'"{name}", None' for name in ("podman", "oci", "apptainer", "slurm")}
    shown = evaluate_in(tmp_path, tasks, {}, env={"PATH": "/nonexistent"})
    assert "Traceback" not in shown
    for remedy in ("Install Podman", "module load apptainer", "login node"):
        assert remedy in shown


def test_a_refusal_before_any_task_is_brief_too(tmp_path):
    tasks, files = {"replaced": '"docker", "a.yaml"'}, {"compose.yaml": "", "a.yaml": ""}
    env = {"DASH_SANDBOXES_STRICT": "1"}
    shown = evaluate_in(tmp_path, tasks, files, "--sandbox=podman", env=env)
    assert shown.startswith("The task replaced names a.yaml")
    assert shown.endswith("Unset DASH_SANDBOXES_STRICT to run without it.")


def test_that_refusal_keeps_its_type_and_fields():
    with pytest.raises(UnsupportedError) as caught, also_as_prerequisite():
        raise UnsupportedError("No.", remedy="Yes.")
    error = caught.value
    assert (str(error), error.problem, error.remedy) == ("No.\nYes.", "No.", "Yes.")


def frames_drawn(error):
    with pytest.raises(type(error)) as caught, as_inspect_expects():
        raise error from OSError("the cause")
    stacks = Traceback.extract(caught.type, caught.value, caught.tb).stacks
    return [bool(stack.frames) for stack in stacks]


def test_frames_stay_for_a_callers_mistake_and_for_whoever_asks(monkeypatch):
    assert frames_drawn(EngineError("the host's")) == [False]
    assert frames_drawn(ConfigError("the caller's")) == [True, False]
    monkeypatch.setenv("INSPECT_TRACEBACK_LOCALS", "1")
    assert frames_drawn(EngineError("the host's")) == [True, False]


def test_cleaning_the_bridge_with_a_full_stdout_gives_no_traceback(tmp_path):
    script = 'exec "$@" >/dev/full'
    argv = ("/bin/sh", "-c", script, "sh", sys.executable, "-m", "inspect_ai")
    env = {"STELLA_EVAL_BRIDGE_DIR": tmp_path, "PYTHONUNBUFFERED": "1"}
    done = support.run(*argv, "sandbox", "cleanup", "bridge", env=env, check=False)
    assert "Traceback" not in done.stderr
