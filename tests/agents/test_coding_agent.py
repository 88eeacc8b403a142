"""Claude Code, run by inspect_swe against a scripted model."""

from tests import support
from tests.agents.helpers import assert_correct, installed, on_every_engine, run_task


@on_every_engine()
def test_claude_code_runs_the_models_command_in_the_sandbox(sandbox_options):
    options = sandbox_options((installed("claude-code/claude"), "/usr/local/bin/claude"))

    (sample,) = run_task(
        "coding_agent", *options, python=support.peer_python("inspect-swe")
    ).samples

    (result,) = support.tool_messages(sample)
    assert (result.function, result.text, result.error) == ("Bash", "APPLE", None)
    assert_correct(sample)
