"""`human_cli`, driven at a terminal through the command that Inspect prints."""

import re

import pytest

from tests import support
from tests.agents.helpers import RunningEval, assert_correct, on_every_engine
from tests.agents.terminal import Terminal

LOGIN = re.compile(r"with the following command:\n\n(.+)\n")
PROMPT = r"[#$>] $"


@on_every_engine(in_ci="apptainer")
@pytest.mark.parametrize("user", [None, pytest.param("agent", marks=pytest.mark.slow)])
def test_a_person_logs_in_works_and_submits(sandbox_options, tmp_path, user):
    options = [*sandbox_options(), *([f"-Tuser={user}"] if user else [])]
    with RunningEval("by_a_person", options, tmp_path) as running:
        command = running.run_until(lambda: LOGIN.search(running.output))[1]
        with Terminal(command) as terminal:
            terminal.expect("Find the word")
            terminal.expect(PROMPT)
            terminal.type('echo "<$(id -un) $(cat word.txt)>"')
            name, word = terminal.expect(r"<(\w+) (\w+)>")
            terminal.type(f"task submit {word}")
            terminal.expect(r"Yes \(y\) or No \(n\): ")
            terminal.type("y")
            assert running.wait(120) == 0
            terminal.wait(60)  # the end of the sandbox logs the person out

    (sample,) = support.read_log(tmp_path).samples
    assert_correct(sample)
    assert (name, sample.output.completion) == (user or "root", "apple")
    recordings = sample.store["HumanAgentState:logs"]
    (typed,) = (text for file, text in recordings.items() if file.endswith(".input"))
    assert "task submit apple" in typed
