"""Binding files that exist in the world must stay readable. The ledger's is in test_server."""

import json

from dash_sandboxes.bridge._protocol.binding import read_binding, write_binding
from tests import support

FIXTURES = support.ROOT / "tests" / "fixtures" / "bridge"


def test_our_binding_is_written_as_it_was(folder):
    write_binding(folder / "u.json", read_binding(FIXTURES / "binding-v1.json"))
    assert [path.name for path in folder.iterdir()] == ["u.json"]
    written = json.loads((folder / "u.json").read_text())
    assert written == json.loads((FIXTURES / "binding-v1.json").read_text())


def test_the_environment_of_a_full_binding():
    assert read_binding(FIXTURES / "binding-v1.json").environment() == {
        "HOME": "/home/agent",
        "TMPDIR": "/tmp/dash-bridge-5c1e07aa",
        "XDG_CONFIG_HOME": "/home/agent/.config",
        "XDG_DATA_HOME": "/home/agent/.local/share",
        "XDG_STATE_HOME": "/home/agent/.local/state",
        "XDG_CACHE_HOME": "/home/agent/.cache",
        "PATH": "/usr/bin:/bin",
        "STELLA_RUNNER_PATH": "/usr/bin:/bin",
    }


def test_the_defaults_of_a_harnesss_binding():
    binding = read_binding(FIXTURES / "binding-minimal.json")
    environment = binding.environment()
    assert (environment["HOME"], environment["TMPDIR"]) == ("/app", "/tmp")
    assert "PATH" not in environment
    assert binding.nonce not in repr(binding)
