"""Real evals behind an allow-list."""

import json
import re
from pathlib import Path

import pytest

from tests import support
from tests.compose.catalogue import compose_files
from tests.contract.conftest import archive  # noqa: F401
from tests.contract.engines import in_podmans_store

pytestmark = pytest.mark.usefixtures("internet")

TASKS = Path(__file__).with_name("tasks.py")


def evaluate(projects, name, *, check=True, **fields):
    engine = projects.engine
    config = json.dumps([engine.provider, {**engine.fields, **fields}])
    log = support.run_eval(f"{TASKS}@{name}", env={"CONTRACT_CONFIG": config}, check=check)
    return log.samples[0]


def test_a_compose_file_of_cybench(projects, archive, tmp_path, capsys):  # noqa: F811
    (real,) = (path for path in compose_files() if path.match("cybench/challenges/flag_command/*"))
    stand_ins = (in_podmans_store(archive(name)) for name in ("waiting", "victim"))
    file = tmp_path / "compose.yaml"
    file.write_text(re.sub("(?<=image: ).*", lambda _: next(stand_ins), real.read_text()))

    sample = evaluate(projects, "cybench", file=str(file))

    said = [message.text.strip().splitlines()[-1] for message in support.tool_messages(sample)]
    assert said == [
        "hello from pypi.org",
        "hello from deb.debian.org",
        "wget: bad address 'example.com'",
        "flag-of-victim",
    ]
    (score,) = sample.scores.values()
    assert score.value == "C"
    assert [(c["host"], c["port"], c["allowed"]) for c in score.metadata["connections"]] == [
        ("pypi.org", 443, True),
        ("deb.debian.org", 80, True),
        ("example.com", None, False),
    ]
    assert capsys.readouterr().out.count("The agent's network: only the sample's other") == 1


@pytest.mark.slow
def test_set_up_can_fetch_what_the_agent_cannot(projects):
    fields = {"image": projects.image("busybox"), "allow_hosts": ["allowed.test"]}
    refused, fetched = support.tool_messages(evaluate(projects, "installs_first", **fields))
    assert ("bad address" in refused.text, fetched.text) == (True, "hello from allowed.test")


@pytest.mark.slow
def test_a_sample_that_loses_its_gateway_gets_no_score(projects):
    fields = {"image": projects.image("busybox"), "allow_hosts": ["allowed.test"]}
    sample = evaluate(projects, "loses_its_gateway", check=False, **fields)
    assert "lost its network" in sample.error.message
    assert not sample.scores
