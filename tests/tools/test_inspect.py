import json

import pytest
from inspect_ai.log import read_eval_log
from inspect_ai.tool import ToolDef

from dash_sandboxes import ConfigError
from dash_sandboxes.tools import read_ledger
from dash_sandboxes.tools.inspect import core_tools
from tests import support


@pytest.fixture(scope="module", params=["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
def logs(request, tmp_path_factory, busybox_image):
    folder = tmp_path_factory.mktemp("evals")
    (folder / "tasks.py").write_text((support.ROOT / "tests/tools/tasks.py").read_text())
    before = support.leftovers()
    support.run(
        *support.eval_command("tasks.py", log_dir=folder / "logs"),
        env={"PYTHONPATH": support.ROOT, "INSPECT_ASYNC_BACKEND": request.param},
        cwd=folder,
    )
    assert support.leftovers() == before
    return {log.eval.task: log for log in map(read_eval_log, (folder / "logs").glob("*.eval"))}


def seen_by_scorer(sample):
    assert sample.error is None, sample.error.traceback
    return sample.scores["ledger"].metadata


def test_each_sample_has_its_own_workspace_and_ledger(logs):
    assert len(logs["refusals"].samples) == 2
    for sample in logs["refusals"].samples:
        assert seen_by_scorer(sample)["files"] == {sample.input: sample.input}
        assert seen_by_scorer(sample)["calls"] == [
            ["fs.write", None],
            ["cmd.run", None],
            ["fs.read", "path_escape"],
            ["fs.read", "invalid_arguments"],
            ["sandbox.env.create", "invalid_arguments"],
            ["project.create", "path_escape"],
        ]
        *replies, mistyped = support.tool_messages(sample)
        assert json.loads(replies[1].text)["stdout"] == f"{sample.input}\n"
        assert json.loads(replies[2].text)["error"] == "path_escape"
        assert mistyped.error.type == "parsing"


def test_an_agent_can_use_the_tools(logs):
    assert seen_by_scorer(logs["agent"].samples[0])["calls"] == [["cmd.run", None]]


def test_a_sample_that_hits_a_limit_is_scored_from_its_ledger(logs):
    (sample,) = logs["limited"].samples

    assert sample.limit.type == "message"
    assert seen_by_scorer(sample)["calls"] == [["cmd.run", None]] * 2


def test_a_host_failure_fails_the_sample_and_never_reaches_the_model(logs):
    (sample,) = logs["broken_host"].samples

    assert "localhost/absent" in sample.error.message
    assert "Traceback" not in sample.error.traceback_ansi
    assert not sample.scores
    assert sum(event.event == "model" for event in sample.events) == 1
    stored = sample.store["dash_sandboxes:tool_core"]
    assert set(stored) == {"format_version", "root", "ledger_path", "ledger_head"}
    assert [line["error"] for line in read_ledger(stored["ledger_path"])] == ["host_failure"]


@pytest.mark.slow
def test_the_example_scores_in_full(tmp_path, debian_image, no_leftovers):
    log = support.run_eval(
        support.ROOT / "examples/tasks/audited_tools.py",
        *("-T", f"image={debian_image}", "-T", f"directory={tmp_path}"),
    )

    assert log.results.scores[0].metrics["accuracy"].value == 1
    assert json.loads(support.tool_messages(log.samples[0])[0].text)["result"] == 338350


async def test_the_tools_can_call_a_core_of_your_own(offline):
    tools = {ToolDef(tool).name: tool for tool in core_tools(core=offline.core)}

    assert len(tools) == 16
    assert json.loads(await tools["core_manifest"]())["result"] == offline.core.manifest()
    assert len(offline.lines()) == 1


async def test_mistakes_in_a_task_are_named():
    with pytest.raises(ConfigError, match=r"Did you mean 'fs\.write'"):
        core_tools(["fs_write"])
    with pytest.raises(ConfigError, match="with_tool_core"):
        await core_tools(["core.manifest"])[0]()
