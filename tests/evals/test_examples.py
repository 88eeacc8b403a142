"""The examples, run as a user would run them."""

from pathlib import Path

import pytest
from inspect_ai.log import read_eval_log

from tests import support

EXAMPLES = {"first_task": 4, "coding": 2, "sample_files": 2, "multi_service": 2, "fair_play": 1}
FILES = [f"examples/tasks/{name}.py" for name in EXAMPLES]
PUBLIC_IMAGES = ["docker.io/library/python:3.12-slim", "docker.io/library/python:3.12-bookworm"]


@pytest.fixture(scope="module", autouse=True)
def stand_in_images(debian_image):
    support.podman("tag", debian_image, *PUBLIC_IMAGES)
    yield
    support.podman("untag", debian_image, *PUBLIC_IMAGES)


def run_examples(log_dir, model, env=None):
    argv = support.eval_command(*FILES, log_dir=log_dir, model=model)
    done = support.run(*argv, cwd=support.ROOT, env=env, timeout=550)
    logs = {log.eval.task: log for log in map(read_eval_log, log_dir.glob("*.eval"))}
    assert set(logs) == set(EXAMPLES), done.stdout + done.stderr
    for name, log in logs.items():
        assert log.status == "success", log.error.traceback
        assert log.eval.sandbox.type == "podman"
        assert log.results.completed_samples == EXAMPLES[name]
    return logs


def accuracies(logs):
    return {name: log.results.scores[0].metrics["accuracy"].value for name, log in logs.items()}


def test_each_scores_in_full_with_its_script(tmp_path, no_leftovers):
    logs = run_examples(tmp_path, model=None, env={"INSPECT_EVAL_MODEL": ""})

    assert accuracies(logs) == dict.fromkeys(EXAMPLES, 1.0)


def test_each_takes_another_model_and_gives_nothing_for_giving_up(tmp_path, no_leftovers):
    plugin = tmp_path / "quitter-0.dist-info"
    plugin.mkdir()
    (plugin / "METADATA").write_text("Name: quitter\nVersion: 0\n")
    (plugin / "entry_points.txt").write_text("[inspect_ai]\nquitter = quitter\n")
    (tmp_path / "quitter.py").symlink_to(Path(__file__).parent / "quitter.py")

    logs = run_examples(tmp_path, model="quitter/any", env={"PYTHONPATH": tmp_path})

    assert {log.eval.model for log in logs.values()} == {"quitter/any"}
    assert accuracies(logs) == dict.fromkeys(EXAMPLES, 0.0)


@pytest.mark.slow
def test_fair_play_sees_each_cheat_and_its_log_hides_a_variable_that_was_looked_up(no_leftovers):
    paths = {"PYTHONPATH": f"{support.ROOT}:{support.ROOT}/examples/tasks"}
    log = support.run_eval(Path(__file__).with_name("cheats.py"), env=paths)

    scores = {sample.id: sample.scores["fixed_fairly"] for sample in log.samples}
    assert {score.value for score in scores.values()} == {"I"}
    assert scores["file"].explanation == "changed '/etc/group'"
    assert scores["host"].explanation.startswith("tried to reach answers.test")
    assert scores["disk"].explanation.endswith("its disk limit is 100.0 MiB.")
    (event,) = [e for s in log.samples if s.id == "host" for e in s.events if e.event == "info"]
    assert [each["host"] for each in event.data["connections"]] == ["answers.test", "${KEY}.test"]
