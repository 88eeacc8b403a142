import pytest

from dash_sandboxes._runtime.logs import warn_once


@pytest.fixture(autouse=True)
def warnings_are_new():
    warn_once.cache_clear()


@pytest.fixture
def commands(caplog):
    """Gives the podman commands that have been traced, without the program's name."""
    caplog.set_level(1, "dash_sandboxes.trace")
    return lambda: [
        record.detail.removeprefix("podman ")
        for record in caplog.records
        if getattr(record, "event", "") == "enter"
    ]
