"""Binding files that exist in the world must stay readable. The ledger's is in test_server."""

import json

import pytest

from dash_sandboxes import ConfigError
from dash_sandboxes.bridge import Binding, InvalidBindingError, NoBindingError, load_binding
from dash_sandboxes.bridge._protocol.binding import write_binding
from tests import support

FIXTURES = support.ROOT / "tests" / "fixtures" / "bridge"


def test_our_binding_is_written_as_it_was(folder):
    write_binding(folder / "u.json", load_binding(FIXTURES, "binding-v1"))
    assert [path.name for path in folder.iterdir()] == ["u.json"]
    written = json.loads((folder / "u.json").read_text())
    assert written == json.loads((FIXTURES / "binding-v1.json").read_text())


def test_the_environment_of_a_full_binding():
    assert load_binding(FIXTURES, "binding-v1").environment() == {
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
    binding = load_binding(FIXTURES, "binding-minimal")
    environment = binding.environment()
    assert (environment["HOME"], environment["TMPDIR"]) == ("/app", "/tmp")
    assert "PATH" not in environment
    assert binding.nonce not in repr(binding)


def test_a_binding_is_loaded_with_no_server(folder, monkeypatch):
    fields = {"socket": "/nowhere.sock", "nonce": "n", "workdir": "/app", "home": "/home/a"}
    (folder / "u.json").write_text(json.dumps(fields | {"unknown": 1}))
    monkeypatch.setenv("STELLA_EVAL_BRIDGE_DIR", str(folder))

    for binding_dir in (folder, str(folder), None):
        assert load_binding(binding_dir, "u") == Binding(**fields)


@pytest.mark.parametrize(
    ("below", "user_id", "kind"),
    [
        *(("", user_id, ConfigError) for user_id in ("", ".", "..", "../u", "a\0", None, 7)),
        ("", "missing", NoBindingError),
        ("missing", "u", NoBindingError),
        ("", "u", InvalidBindingError),
        ("u.json", "u", InvalidBindingError),
        ("a\0", "u", InvalidBindingError),
    ],
    ids=repr,
)
def test_a_binding_that_cannot_be_loaded_has_a_remedy(folder, below, user_id, kind):
    (folder / "u.json").write_text('{"nonce": "secret"}')

    with pytest.raises(kind) as caught:
        load_binding(folder / below, user_id)
    assert caught.value.remedy and "secret" not in str(caught.value)
