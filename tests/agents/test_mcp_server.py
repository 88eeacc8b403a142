"""`mcp_server_sandbox`, with a server on the official `mcp` package inside the sandbox."""

from tests import support
from tests.agents.helpers import assert_correct, on_every_engine, python_packages, run_task


@on_every_engine(in_ci="podman")
def test_one_server_takes_every_call_and_outlives_a_failed_one(sandbox_options):
    (sample,) = run_task("with_mcp_server", *sandbox_options(python_packages())).samples

    found, missing, recalled = support.tool_messages(sample)
    assert (found.text, found.error) == ("remembered", None)
    assert "Error executing tool remember" in missing.error.message
    assert (recalled.text, recalled.error) == ("café", None)
    assert_correct(sample)
