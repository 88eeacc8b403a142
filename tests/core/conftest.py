import pytest

from dash_sandboxes._core import deployed, sandbox, startup
from tests.core.fakes import FakeEngine, FakeSession


@pytest.fixture
def engine(monkeypatch):
    fake = FakeEngine()

    async def open_engine(config):
        return fake

    monkeypatch.setattr(deployed, "open_engine", open_engine)
    monkeypatch.setattr(sandbox, "GuestSession", FakeSession)
    monkeypatch.setattr(startup, "_SETTLE", 0)
    return fake
