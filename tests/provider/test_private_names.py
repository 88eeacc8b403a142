"""Inspect may move what it has not made public. That costs one feature, and never a provider."""

import pytest

from dash_sandboxes import EngineError, podman
from dash_sandboxes._inspect import private_names
from dash_sandboxes._runtime.logs import warn_once
from tests.provider.test_runs import counting_task


def test_this_inspect_has_them_all():
    assert [name for name in private_names.NAMES if not private_names.find(name)] == []


@pytest.fixture
def move(monkeypatch):
    def forget():
        private_names.find.cache_clear()
        warn_once.cache_clear()

    def move_away(*names):
        for name in names:
            monkeypatch.setitem(private_names.NAMES, name, ("gone", private_names.NAMES[name][1]))
        forget()

    yield move_away
    forget()


@pytest.mark.parametrize(
    "names",
    [
        list(private_names.NAMES),
        ["sample_active"],
        ["sandbox_limiters"],
        ["sandbox_lifecycle_state"],
    ],
    ids=lambda names: "all" if names[1:] else names[0],
)
def test_an_eval_still_runs_under_its_limit(
    names, move, evaluate, busybox_image, no_leftovers, caplog
):
    move(*names)
    task, peak = counting_task(("podman", busybox_image), samples=3, together=2)
    evaluate(task)
    assert peak == [2]
    assert caplog.text.count("the limit on sandboxes is left to Inspect") >= 1


async def test_a_bad_config_still_fails_before_any_sample(move):
    move("PrerequisiteError")
    with pytest.raises(EngineError, match=r"missing\.yaml does not exist"):
        await podman().task_init("startup", "missing.yaml")
