"""`sandbox_agent_bridge`, with the real `openai` client inside the sandbox."""

from tests import support
from tests.agents.helpers import assert_correct, on_every_engine, python_packages, run_task


@on_every_engine(in_ci="oci")
def test_each_samples_client_reaches_the_model_through_its_own_bridge(sandbox_options):
    log = run_task("bridged", *sandbox_options(python_packages()))

    assert [sample.id for sample in log.samples] == ["apple", "pear"]
    for sample in log.samples:
        assert_correct(sample)
        assert [each.text for each in support.tool_messages(sample)] == [sample.id.upper()]
        assert sample.store["printed"] == sample.id.upper()
        assert sum(event.event == "model" for event in sample.events) == 2
