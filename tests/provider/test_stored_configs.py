"""Configs as eval logs hold them. A fixture is never edited: a new version gets a new file."""

import json

import pytest
from inspect_ai.util import SandboxEnvironmentSpec

from dash_sandboxes._model.configs import FORMAT_VERSION
from tests.support import ROOT

STORED = [
    spec
    for version in range(1, FORMAT_VERSION + 1)
    for spec in json.loads((ROOT / f"tests/fixtures/configs-v{version}.json").read_text())
]


@pytest.mark.parametrize("stored", STORED, ids=lambda spec: spec["type"])
def test_a_stored_config_opens_whole(stored):
    spec = SandboxEnvironmentSpec.model_validate(dict(stored))
    assert spec.config.provider == stored["type"]
    assert spec.config.model_dump(mode="json").items() >= stored["config"].items()
    assert hash(spec) == hash(SandboxEnvironmentSpec.model_validate(dict(stored)))
