"""What a run tells the person who must debug it, and what it keeps to itself."""

import json
from types import SimpleNamespace

import pytest

from dash_sandboxes import EngineError, PodmanConfig, Sandbox, StartupError
from tests import support
from tests.reliability.sandboxes import compose_file, environment

SECRET = "hunter2-hunter2"
VALUES = {
    "FOR_ONE": f"one-{SECRET}",
    "FOR_MANY": f"a-{SECRET}\nb-{SECRET}",
    "FOR_CALL": f"c-{SECRET}",
}
MAIN = """
echo "starting with $$ONE"
until [ -e /tmp/die ]; do sleep 0.1; done
echo famous last words
exec dd if=/dev/zero of=/dev/null bs=200M count=1
"""


@pytest.fixture(scope="module")
def run(busybox_image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diagnosis")
    (folder / "Dockerfile").write_text(f'FROM {busybox_image}\nARG TOKEN\nRUN echo "$TOKEN"\n')
    config = compose_file(
        folder,
        image="localhost/secretive",
        build={"context": ".", "network": "none", "args": {"TOKEN": "${FOR_ONE}"}},
        command=["sh", "-c", MAIN],
        init=False,
        environment={"ONE": "${FOR_ONE}", "MANY": "${FOR_MANY}"},
        mem_limit="32m",
        memswap_limit="32m",
    )
    places = {name: folder / name for name in ("TMPDIR", "XDG_STATE_HOME", "XDG_CACHE_HOME")}
    places["TMPDIR"].mkdir()
    env = VALUES | places | {"INSPECT_TRACE_FILE": folder / "trace.log", "PYTHONPATH": support.ROOT}
    env["PATH"] = support.wrap_podman(folder, f'echo "$@" >>{folder}/arguments')
    options = ["-T", f"config={config}", "--max-samples", "1", "--log-level", "info"]
    command = support.eval_command("secretive.py", *options, log_dir=folder / "logs")
    done = support.run(*command, env=env, cwd=support.ROOT / "tests/reliability/tasks", umask=0)
    samples = {sample.id: sample for sample in support.read_log(folder / "logs").samples}
    assert samples["dies"].error is None, samples["dies"].error.traceback
    (trace,) = folder.glob("trace.log*")
    return SimpleNamespace(
        printed=done.stdout + done.stderr,
        arguments=(folder / "arguments").read_text(),
        trace=support.run_inspect("trace", "dump", trace, env={"COLUMNS": 10_000}).stdout,
        seen=samples["dies"].metadata,
        logged=[
            event.message.message for event in samples["dies"].events if event.event == "logger"
        ],
        samples=samples,
    )


def test_engine_commands_are_in_inspects_trace(run):
    records = [each for each in json.loads(run.trace) if each.get("action") == "Podman"]
    ended = [each["detail"].split() for each in records if each["event"] == "exit"]
    for word in ("info", "build", "run", "exec", "logs", "rm"):
        assert any(word in command for command in ended), word
    assert sum(each["event"] == "enter" for each in records) == len(ended)


def test_a_death_is_logged_once_with_its_evidence(run):
    (report,) = (line for line in run.logged if "not running" in line)
    assert run.seen["container"] in report
    for evidence in ("exited with code 137", "out of memory (limit 32 MiB)", "famous last words"):
        assert evidence in report
    assert len(run.seen["errors"]) == 3
    assert not any("famous" in error for error in run.seen["errors"]), "logs are not for the model"


def test_values_of_env_appear_nowhere(run):
    assert run.seen["length"] == len("".join(VALUES.values())) + 1, "they did reach the sandbox"
    assert run.seen["files"]
    places = {
        "terminal": run.printed,
        "podman's arguments": run.arguments,
        "trace": run.trace,
        "log": run.logged,
        **{key: run.seen[key] for key in ("command lines", "files", "errors")},
    }
    assert [place for place, text in places.items() if SECRET in str(text)] == []


def test_our_folders_are_private_whatever_the_umask(run):
    assert len(run.seen["modes"]) >= 2
    assert set(run.seen["modes"].values()) == {"0o700"}


def test_a_sample_that_raises_is_removed_before_the_run_ends(run):
    """The next sample waited until its own container was the only one."""
    assert "the solver is broken" in run.samples["raises"].error.message


async def test_a_failed_start_shows_no_value(busybox_image, no_leftovers):
    service = {"image": busybox_image, "network_mode": "none", "environment": {"KEY": SECRET}}
    job = service | {"command": ["sh", "-c", "echo key is $$KEY; exit 3"]}
    needs = {"depends_on": {"job": {"condition": "service_completed_successfully"}}}
    with pytest.raises(StartupError, match="key is") as raised:
        await Sandbox({"services": {"default": service | needs, "job": job}}).start()
    assert SECRET not in str(raised.value)
    assert SECRET not in repr(PodmanConfig(env={"KEY": SECRET}))


@pytest.mark.parametrize("broken", ["exec", "*"], ids=["exec fails", "everything fails"])
async def test_a_broken_engine_is_never_the_commands_output(
    busybox_image, tmp_path, monkeypatch, broken
):
    fail = 'echo "Error: disk on fire" >&2 && exit 125'
    script = f'case "$1" in {broken}) [ -e {tmp_path}/broken ] && {fail};; esac'
    monkeypatch.setenv("PATH", support.wrap_podman(tmp_path, script))
    async with environment(busybox_image) as sandbox:
        (tmp_path / "broken").touch()
        try:
            assert (await sandbox.exec(["true"])).success, "an open channel needs no engine"
            with pytest.raises(EngineError, match="disk on fire"):
                await sandbox.exec(["true"], user="agent")
        finally:
            (tmp_path / "broken").unlink()


@pytest.mark.slow
def test_an_eval_without_podman_says_so_and_runs_nothing(tmp_path):
    options = ["-T", f"config={support.BUSYBOX}", "-T", f"command=/bin/touch {tmp_path}/ran"]
    command = support.eval_command("waiting.py", *options, log_dir=tmp_path)
    tasks = support.ROOT / "tests/reliability/tasks"
    done = support.run(*command, env={"PATH": "/nonexistent"}, cwd=tasks, check=False)
    assert "Podman is not installed" in done.stdout + done.stderr
    assert not (tmp_path / "ran").exists()
