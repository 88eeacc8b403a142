"""Records as eval logs hold them. A fixture is never edited: a new version gets a new file."""

import json

import pytest

from dash_sandboxes._inspect.logged_samples import _parsed
from dash_sandboxes._model.record import FORMAT_VERSION, as_stored
from tests.support import ROOT


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_record_opens_whole(version):
    stored = json.loads((ROOT / f"tests/fixtures/usage/record-v{version}.json").read_text())

    assert as_stored(_parsed(stored)) == stored | {"format_version": FORMAT_VERSION}
