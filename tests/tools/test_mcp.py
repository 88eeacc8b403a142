"""`dash-sandboxes mcp`, with the client of the `mcp` package and with Inspect's."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import anyio
import pytest
from click.testing import CliRunner
from mcp import Client, MCPError, StdioServerParameters

from dash_sandboxes._cli import main
from dash_sandboxes.tools import read_ledger
from tests import support
from tests.cli.helpers import COMMAND
from tests.tools.helpers import digest

HANG = {"argv": ["sh", "-c", ">began; sleep 600"]}


@pytest.fixture
def argv(tmp_path, busybox_image, no_leftovers):
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps({"allowed_commands": ["sh"], "cmd_timeout_s": 600}), "utf-8-sig")
    return [*COMMAND, "mcp", f"{tmp_path}/root", f"--config={busybox_image}", f"--policy={policy}"]


def client_of(argv):
    return Client(StdioServerParameters(command=argv[0], args=argv[1:], env=dict(os.environ)))


def outcomes(folder):
    return [(line["tool"], line["error"]) for line in read_ledger(folder / "root.ledger.jsonl")]


async def test_a_clients_calls_are_served_and_recorded(argv, tmp_path):
    async with client_of(argv) as client:

        async def call(name, /, **arguments):
            result = await client.call_tool(name, arguments)
            reply = json.loads(result.content[0].text)
            assert result.is_error is not reply["ok"]
            return reply

        listed = {each.name: each.input_schema for each in (await client.list_tools()).tools}
        manifest = (await call("core_manifest"))["result"]["tools"]
        assert listed == {n.replace(".", "_"): t["input_schema"] for n, t in manifest.items()}
        await call("fs_write", path="a", content="h\xe9\n")
        failed = await call("cmd_run", argv=["sh", "-c", "cat a; exit 3"])
        assert (failed["returncode"], failed["stdout"]) == (3, "h\xe9\n")
        await call("fs_read", path=7)
        await call("typo")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "cmd_run", HANG)
            await anyio.to_thread.run_sync(support.wait_until, (tmp_path / "root/began").exists)
            tasks.cancel_scope.cancel()
        await anyio.to_thread.run_sync(support.wait_until, lambda: len(outcomes(tmp_path)) == 6)

        (tmp_path / "root").rename(tmp_path / "moved")
        with pytest.raises(MCPError, match="was removed or replaced on the host") as caught:
            await client.call_tool("fs_read", {"path": "a"})
        assert (caught.value.code, caught.value.data) == (-31000, {"error": "host_failure"})
        await call("sandbox_env_create", name="still-served")

    assert outcomes(tmp_path) == [
        ("core.manifest", None),
        ("fs.write", None),
        ("cmd.run", "command_failed"),
        ("fs.read", "invalid_arguments"),
        ("typo", "unknown_tool"),
        ("cmd.run", "cancelled"),
        ("fs.read", "host_failure"),
        ("sandbox.env.create", None),
    ]
    assert list(read_ledger(tmp_path / "root.ledger.jsonl"))[2]["output_sha256"] == digest(failed)


def send(server, method, params, **more):
    message = {"jsonrpc": "2.0", "method": method, "params": params, **more}
    server.stdin.write(json.dumps(message).encode() + b"\n")


@contextlib.contextmanager
def busy_server(argv, folder):
    """With a command running. The package's client would hide the process and its output."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, bufsize=0, **pipes) as server:
        try:
            hello = {"capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
            send(server, "initialize", hello | {"protocolVersion": "2025-06-18"}, id=1)
            assert json.loads(server.stdout.readline())["id"] == 1
            send(server, "notifications/initialized", {})
            server.stdin.write(b"not JSON\n")
            send(server, "tools/call", {"name": "cmd_run", "arguments": HANG}, id=2)
            support.wait_until((folder / "root/began").exists)
            yield server
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["stdin", "both", signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_nothing_is_left_when_it_ends_during_a_call(argv, tmp_path, ending):
    before = support.leftovers()
    with busy_server(argv, tmp_path) as server:
        if ending == "both":
            server.stdout.close()
            send(server, "ping", {}, id=3)
        if isinstance(ending, str):
            server.stdin.close()
        else:
            server.send_signal(ending)
        assert server.wait(120) == (0 if isinstance(ending, str) else -ending)
        assert support.leftovers() == before
        assert b"Traceback" not in server.stderr.read()
        if ending != "both":
            assert all(json.loads(line)["jsonrpc"] for line in server.stdout)
    assert outcomes(tmp_path) == [("cmd.run", "cancelled")]


@pytest.mark.slow
def test_nothing_is_left_after_sigkill(argv, tmp_path):
    before = support.leftovers()
    with busy_server(argv, tmp_path):
        assert support.leftovers() != before
    support.wait_until(lambda: support.leftovers() == before)


@pytest.mark.slow
@pytest.mark.parametrize("is_broken", [False, True])
def test_inspect_scores_a_refusal_and_not_a_hosts_failure(argv, tmp_path, is_broken):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import includes
    from inspect_ai.solver import generate, use_tools
    from inspect_ai.tool import mcp_server_stdio

    broken = {"PATH": "/nonexistent"} if is_broken else {}
    server = mcp_server_stdio(command=argv[0], args=argv[1:], env=os.environ | broken)
    task = inspect_ai.Task(
        dataset=[Sample(input="Read it.", target="done")],
        solver=[use_tools(server), generate()],
        scorer=includes(),
    )
    model = support.scripted_model(support.call("fs_read", path="missing"), "done")
    (log,) = inspect_ai.eval(task, model=model, log_dir=str(tmp_path / "logs"), display="none")
    (sample,) = log.samples
    if is_broken:
        assert "Podman is not installed" in sample.error.message
        assert not sample.scores
    else:
        assert "not_found" in support.tool_messages(sample)[0].error.message
        assert sample.scores["includes"].value == "C"


@pytest.mark.slow
@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_a_stdout_that_takes_nothing_gives_no_traceback(argv, redirection):
    request = '{"jsonrpc": "2.0", "id": 1, "method": 5}\n'  # it is answered at once
    done = support.run("sh", "-c", f'"$@" {redirection}', "sh", *argv, input=request, check=False)
    assert done.returncode
    assert done.stderr.splitlines()[-1].startswith("Error: ")


def refusal(*words):
    result = CliRunner().invoke(main, ["mcp", *map(str, words)], catch_exceptions=False)
    assert (result.exit_code, result.stdout) == (1, "")
    return result.stderr


def test_a_missing_extra_is_named_with_its_remedy(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    monkeypatch.delitem(sys.modules, "dash_sandboxes.tools._mcp", raising=False)
    assert "pip install '.[mcp]'" in refusal(tmp_path / "root")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "Invalid JSON"), ('{"typo": 1}', "typo: Extra"), ('{"memory_mb": 1}', "memory_mb: ")],
)
def test_a_bad_policy_is_named(tmp_path, text, message):
    (tmp_path / "policy").write_text(text)
    assert f"policy: {message}" in refusal(tmp_path / "root", "--policy", tmp_path / "policy")
    assert not (tmp_path / "root").exists()


def test_a_ledger_in_the_workspace_is_refused(tmp_path):
    assert "the agent can reach it" in refusal(tmp_path, "--ledger", tmp_path / "ledger")
