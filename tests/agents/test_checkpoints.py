"""Inspect's checkpoints, across a SIGKILL of the eval."""

import signal

import pytest
from inspect_ai.util._restic import resolver

from tests import support
from tests.agents.helpers import TASKS, RunningEval, assert_correct, on_every_engine
from tests.contract.conftest import leftovers
from tests.reliability.evals import sleeping


@pytest.fixture(scope="module", autouse=True)
def restic():
    """Inspect downloads restic unless its cache, which is the run's own here, has it."""
    support.require_isolated()
    cached = resolver.cache_path(resolver._current_platform())
    cached.symlink_to(support.conda_tool("restic"))
    yield
    cached.unlink()


@on_every_engine()
@pytest.mark.parametrize("strategy", ["archive", "restic"])
def test_a_killed_eval_leaves_nothing_and_resumes_with_its_files(
    sandbox_options, tmp_path, strategy
):
    before = leftovers()
    options = [*sandbox_options(), f"-Tstrategy={strategy}"]
    with RunningEval("checkpointed", options, tmp_path, ATTEMPT="killed") as first:
        first.run_until(lambda: sleeping(70010))
        assert leftovers() - before
        first.send_signal(signal.SIGKILL)
        assert first.wait() == -signal.SIGKILL
    support.wait_until(lambda: not sleeping(70010) and leftovers() <= before, interval=0.2)

    (killed,) = tmp_path.glob("*.eval")
    options = ("--log-dir", tmp_path / "resumed", "--display", "plain")
    env = {"PYTHONPATH": support.ROOT, "ATTEMPT": "resumed"}
    print(support.run_inspect("eval-retry", killed, *options, cwd=TASKS.parent, env=env).stdout)

    (sample,) = support.read_log(tmp_path / "resumed").samples
    assert_correct(sample)
    _, saved, restored, turns = (each.text for each in support.tool_messages(sample))
    assert "owned regular file 640 agent:agent" in saved
    assert restored == saved
    assert turns == "killed\nkilled\nresumed\napple"
