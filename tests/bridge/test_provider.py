"""`sandbox="bridge"` under real `inspect` processes, and `dash-sandboxes bridge` as its server."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from inspect_ai._util.error import PrerequisiteError

from dash_sandboxes import BridgeConfig, BridgeSandboxEnvironment
from dash_sandboxes._runtime.loop import call_sync
from dash_sandboxes.bridge import BindingInUseError
from dash_sandboxes.bridge._client.checks import run_checks
from tests import support
from tests.bridge.reference_client import ReferenceClient

TASKS = Path(__file__).with_name("tasks.py")
CLI = [sys.executable, "-m", "dash_sandboxes._cli", "bridge"]
VARIABLE = "STELLA_EVAL_BRIDGE_DIR"


@contextlib.contextmanager
def served(folder, *arguments):
    command = [*CLI, "--user-id", "cli", "--json", *map(str, arguments)]
    environment = os.environ | {VARIABLE: str(folder)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            lines = []
            for line in process.stdout:
                lines.append(line)
                if line == "}\n":
                    break
            yield process, json.loads("".join(lines))
        finally:
            process.terminate()


@pytest.mark.parametrize("backend", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def test_an_eval_over_a_foreign_server_and_our_own(
    harness, folder, debian_image, no_leftovers, backend
):
    (folder / "foreign.json").write_bytes((harness / "current.json").read_bytes())
    with served(folder, debian_image) as (process, announced):
        log = support.run_eval(
            f"{TASKS}@trials", "-T", "names=foreign+cli", env={VARIABLE: folder}, backend=backend
        )
    assert process.returncode == 0
    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert log.eval.sandbox.config == BridgeConfig(user_id="{trial}")
    told = [support.tool_messages(sample)[0].text for sample in log.samples]
    assert told == [f"{name} and set up\n/run/.containerenv\n" for name in ("foreign", "cli")]

    assert announced.pop("sandbox")
    assert announced == {
        "format_version": 1,
        "binding": f"{folder}/cli.json",
        "ledger": f"{folder}/cli.ledger.jsonl",
    }
    assert "cat given prepared" in Path(announced["ledger"]).read_text()
    assert {path.name for path in folder.iterdir()} == {"foreign.json", "cli.ledger.jsonl"}


@pytest.mark.slow
def test_inspects_injected_tools_work(harness):
    arguments = ("-T", "names=root", "-T", "editor=true")
    log = support.run_eval(f"{TASKS}@trials", *arguments, env={VARIABLE: harness})
    assert "root:x:0:0" in support.tool_messages(log.samples[0])[-1].text


@pytest.mark.slow
def test_without_cleanup_the_next_sample_still_gets_the_binding(harness):
    arguments = ("-T", "names=old+old", "--max-samples", "1", "--no-sandbox-cleanup")
    log = support.run_eval(f"{TASKS}@trials", *arguments, env={VARIABLE: harness})
    assert log.results.scores[0].metrics["accuracy"].value == 1


@pytest.mark.slow
def test_a_lost_bridge_fails_the_sample_unscored(harness):
    log = support.run_eval(
        f"{TASKS}@loses_its_bridge",
        *("--sandbox", "bridge:doomed", "--no-fail-on-error"),
        env={VARIABLE: harness},
        check=False,
    )
    (sample,) = log.samples
    assert "BridgeLostError" in sample.error.traceback
    assert not sample.scores
    assert [message.error for message in support.tool_messages(sample)] == [None]


async def test_a_sample_holds_its_binding_until_its_cleanup(harness):
    provider, config = BridgeSandboxEnvironment, str(harness / "root.json")
    await provider.task_init("task", config)
    first = await provider.sample_init("task", config, {})
    with pytest.raises(BindingInUseError):
        await provider.sample_init("task", config, {})
    with pytest.raises(NotImplementedError):
        await first["default"].connection()
    await provider.sample_cleanup("task", config, first, False)
    second = await provider.sample_init("task", config, {})
    assert (await second["default"].exec(["pwd"])).stdout == "/root\n"
    await provider.sample_cleanup("task", config, second, False)
    await provider.task_cleanup("task", config, True)


async def test_a_config_that_describes_a_container_is_refused(folder, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(folder))
    for config in ("compose.yaml", "Dockerfile", "localhost/image"):
        with pytest.raises(PrerequisiteError, match="harness owns"):
            await BridgeSandboxEnvironment.task_init("task", config)


@pytest.mark.slow
def test_doctor_and_cleanup_after_a_killed_server(harness, folder, busybox_image, monkeypatch):
    def statuses():
        return {check.name: check.status for check in call_sync(run_checks())}

    monkeypatch.delenv(VARIABLE, raising=False)
    assert statuses() == {"bindings": "fail"}
    monkeypatch.setenv(VARIABLE, str(folder))
    assert statuses() == {"bindings": "warn"}

    compose = folder / "compose.yaml"
    service = {"image": busybox_image, "command": "sleep 600", "network_mode": "none"}
    service["stop_grace_period"] = "0s"
    services = {"default": service, "other": service | {"environment": {"WHO": "other"}}}
    compose.write_text(json.dumps({"services": services}))
    theirs = {"socket": str(folder / "gone.sock"), "nonce": "n", "workdir": "/"}
    (folder / "theirs.json").write_text(json.dumps(theirs))
    before = support.leftovers()
    with served(folder, compose, "--service", "other") as (process, _):
        assert ReferenceClient(folder, "cli").sh("echo $WHO") == "other\n"
        assert statuses() == {"bindings": "ok", "binding cli": "ok", "binding theirs": "fail"}
        second = support.run(*CLI, "--user-id", "cli", check=False)
        assert second.returncode == 1 and "already running" in second.stderr
        call_sync(BridgeSandboxEnvironment.cli_cleanup(None))
        assert (folder / "cli.json").exists()
        process.send_signal(signal.SIGKILL)
    assert statuses()["binding cli"] == "fail"
    assert "cli.json" in support.run_inspect("sandbox", "cleanup", "bridge").stdout
    left = {path.name for path in folder.iterdir()}
    assert left == {"compose.yaml", "theirs.json", "cli.ledger.jsonl"}
    support.wait_until(lambda: support.leftovers() <= before, interval=0.5)
