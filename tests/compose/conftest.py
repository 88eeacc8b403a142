import os
import textwrap

import pytest

from dash_sandboxes._loading.compose import examine, load_file


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("COMPOSE_", "SAMPLE_METADATA_")) or len(name) < 3:
            monkeypatch.delenv(name)


@pytest.fixture
def write(tmp_path):
    def write(text, name="compose.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(text, str):
            text = textwrap.dedent(text).lstrip("\n").encode()
        path.write_bytes(text)
        return path

    return write


@pytest.fixture
def load(write):
    return lambda text, **options: load_file(write(text), **options)


@pytest.fixture
def service(load):
    """The default service, from its keys in flow style and the rest of the file."""

    def service(keys, rest="", **options):
        text = f"services:\n  default: {{image: alpine, {keys}}}\n{rest}"
        return load(text, **options).services["default"]

    return service


@pytest.fixture
def faults(write):
    return lambda text: examine(write(text)).report.faults
