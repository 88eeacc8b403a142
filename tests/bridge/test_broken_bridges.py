"""A bridge that cannot be had is an error of ours: final, named, and never one for the model."""

import contextlib
import json
import socket
import sys
import threading

import pytest

from dash_sandboxes import SyncSandbox
from dash_sandboxes._errors import (
    ConfigError,
    EngineError,
    ProtocolError,
    SandboxLostError,
    UnsupportedError,
)
from dash_sandboxes._model.configs import BridgeConfig
from dash_sandboxes._model.session import Command
from dash_sandboxes._runtime.loop import call_sync
from dash_sandboxes.bridge import (
    BindingInUseError,
    BridgeError,
    BridgeLostError,
    BridgeServer,
    InvalidBindingError,
    NoBindingError,
    NonceMismatchError,
)
from dash_sandboxes.bridge._client import connection as client
from dash_sandboxes.bridge._client.session import open_session
from dash_sandboxes.bridge._protocol import wire
from tests import support
from tests.bridge.harness import reference_harness

OK = b'{"ok": true}'


def opened(folder, user_id="u", metadata=None):
    config = BridgeConfig(binding_dir=folder, user_id=user_id)
    return call_sync(open_session(config, metadata))


@contextlib.contextmanager
def session_at(folder, user_id="u", metadata=None):
    session = opened(folder, user_id, metadata)
    try:
        yield session
    finally:
        call_sync(session.close())


def sh(session, script, **options):
    return call_sync(session.exec(Command(["sh", "-c", script], "/", **options)))


@contextlib.contextmanager
def fails_as_ours(kind, match=None):
    with pytest.raises(kind, match=match) as caught:
        yield
    assert isinstance(caught.value, EngineError)
    assert not isinstance(caught.value, OSError | ValueError)


def publish(folder, **fields):
    binding = {"socket": str(folder / "u.sock"), "nonce": "n", "workdir": "/"} | fields
    (folder / "u.json").write_text(json.dumps(binding))


@contextlib.contextmanager
def canned_server(folder, *replies):
    """Runs nothing: gives these replies in turn, then repeats the last. Yields the requests."""
    requests = []

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listening.accept()[0] as connection, connection.makefile("rb") as stream:
                    requests.append(json.loads(stream.read()))
                    connection.sendall(replies[min(len(requests), len(replies)) - 1])

    with socket.socket(socket.AF_UNIX) as listening:
        listening.bind(str(folder / "u.sock"))
        listening.listen()
        publish(folder)
        threading.Thread(target=serve, daemon=True).start()
        yield requests
        listening.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("user_id", [".", "..", "a/b", "../u", "a\\b", "{slash}", "{empty}"])
def test_a_user_id_cannot_leave_the_folder(folder, user_id):
    with pytest.raises(ConfigError, match="cannot be a bridge's user id"):
        opened(folder, user_id, {"slash": "../u", "empty": ""})


def test_the_folder_defaults_to_the_variable(folder, monkeypatch):
    monkeypatch.setenv("STELLA_EVAL_BRIDGE_DIR", " ")
    with pytest.raises(ConfigError, match="STELLA_EVAL_BRIDGE_DIR"):
        opened(None)
    monkeypatch.setenv("STELLA_EVAL_BRIDGE_DIR", str(folder))
    with fails_as_ours(NoBindingError, f"{folder}/u.json"):
        opened(None)


def test_the_user_id_may_name_metadata(folder):
    with fails_as_ours(NoBindingError, "trial-7-x.json"):
        opened(folder, "trial-{__sample_id__}-{a key}", {"__sample_id__": 7, "a key": "x"})
    with fails_as_ours(NoBindingError, "alice.json"):
        opened(folder, None, {"user_id": "alice"})
    with pytest.raises(ConfigError, match=r"(?s)'trial'.*has: other"):
        opened(folder, "{trial}", {"other": 1})
    with pytest.raises(ConfigError, match="needs a user id"):
        opened(folder, None)


@pytest.mark.parametrize(
    "fields",
    [{"socket": ""}, {"nonce": None}, {"workdir": "app"}, {"home": 1}, {"socket": "a\0"}],
    ids=str,
)
def test_an_invalid_binding(folder, fields):
    publish(folder, **fields)
    with fails_as_ours(InvalidBindingError):
        opened(folder)


def test_a_binding_that_is_no_json_object(folder):
    for text in (b"", b"{", b"[]", b"\xff", b"[" * 100_000):
        (folder / "u.json").write_bytes(text)
        with fails_as_ours(InvalidBindingError):
            opened(folder)
    (folder / "dir.json").mkdir()
    with fails_as_ours(InvalidBindingError, "directory"):
        opened(folder, "dir")


def test_a_wrong_nonce(folder, harness):
    publish(folder, socket=str(harness / "root.sock"))
    with fails_as_ours(NonceMismatchError):
        opened(folder)


def test_a_dead_socket(folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(folder / "dead.sock"))
    for name in ("missing.sock", "dead.sock", "x" * 200):
        publish(folder, socket=str(folder / name))
        with fails_as_ours(BridgeLostError, "cannot be reached"):
            opened(folder)


def test_a_silent_server(folder, monkeypatch):
    monkeypatch.setattr(client, "PING_WAIT", 0.2)
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(folder / "u.sock"))
        silent.listen(0)
        publish(folder)
        for _ in range(3):  # the later ones find the backlog full
            with fails_as_ours(BridgeLostError, "did not answer"):
                opened(folder)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (b"", BridgeLostError),
        (b'{"ok": true, "stdo', ProtocolError),
        (b"[]", ProtocolError),
        (b'{"ok": 1}', ProtocolError),
        (b'{"ok": true, "stdout": 1, "data": "!"}', ProtocolError),
        (b" " * 5000 + OK, ProtocolError),
        (b"{}", BridgeError),
        (b'{"ok": false, "code": "internal", "error": "x: Permission denied"}', BridgeError),
        (b'{"ok": false, "code": "new_code"}', BridgeError),
        (b'{"ok": false, "code": "bad_nonce"}', NonceMismatchError),
    ],
    ids=lambda value: str(value)[:40],
)
@pytest.mark.parametrize("call", ["exec", "read", "write", "upload", "stat", "list"])
def test_a_bad_reply(folder, monkeypatch, reply, kind, call):
    monkeypatch.setattr(wire, "MAX_REPLY", 4096)
    with canned_server(folder, OK, reply), session_at(folder) as session, fails_as_ours(kind):
        work = {
            "exec": lambda: session.exec(Command(["true"], "/")),
            "read": lambda: session.read_file("/a", user=None, limit=None),
            "write": lambda: session.write_file("/a", b"a", user=None),
            "upload": lambda: session.write_file("/a", b"a" * 100_000, user=None),
            "stat": lambda: session.stat("/a", user=None),
            "list": lambda: session.list_dir("/a", user=None),
        }
        call_sync(work[call]())


def test_an_engines_message_is_not_the_commands_output(folder):
    reply = b'{"ok": true, "return_code": 1, "stdout": "service \\"main\\" is not running"}'
    with (
        canned_server(folder, OK, reply),
        session_at(folder) as session,
        fails_as_ours(BridgeError, "is not running"),
    ):
        sh(session, "true")


def test_a_lost_call_is_final_and_is_not_repeated(folder):
    with canned_server(folder, OK, b"", OK) as requests, session_at(folder) as session:
        for _ in range(2):
            with fails_as_ours(BridgeLostError, "hung up"):
                sh(session, "true", env={"TOKEN": "secret"}, timeout=0.2)
    assert [request["op"] for request in requests] == ["ping", "exec"]
    assert requests[1]["timeout_sec"] == 1
    # What the harness's ledger keeps
    assert requests[1]["command"].startswith("# sh -c true\n")
    assert "secret" not in requests[1]["command"]


def test_one_binding_serves_one_session_at_a_time(folder, harness):
    (folder / "u.json").write_bytes((harness / "root.json").read_bytes())
    script = (
        "import sys, asyncio; from dash_sandboxes.bridge._client.session import open_session;"
        "from dash_sandboxes._model.configs import BridgeConfig;"
        "asyncio.run(open_session(BridgeConfig(binding_dir=sys.argv[1], user_id='root')))"
    )
    with session_at(harness, "root"):
        for place in ((harness, "root"), (folder, "u")):
            with fails_as_ours(BindingInUseError):
                opened(*place)
        other = support.run(sys.executable, "-c", script, harness, check=False)
        assert "BindingInUseError" in other.stderr
    with session_at(harness, "root") as session:
        assert sh(session, "echo free").stdout == "free\n"


def test_the_harnesss_budget_is_not_the_commands_timeout(harness):
    with session_at(harness, "hurried") as session, fails_as_ours(BridgeError, "out of time"):
        sh(session, "sleep 300", timeout=200)
    with session_at(harness, "expired") as session, fails_as_ours(BridgeError, "deadline_exceeded"):
        sh(session, "true")


def test_a_scratch_folder_that_cannot_be_made(folder, harness):
    publish(folder, **json.loads((harness / "root.json").read_text()) | {"temp_dir": "/proc/x"})
    with session_at(folder) as session, fails_as_ours(BridgeError, "Cannot store"):
        sh(session, "true")


@pytest.mark.parametrize("user", ["root", "agent"])
def test_a_container_that_fills_up_then_loses_a_tool_then_dies(debian_image, user):
    with (
        reference_harness("--tmpfs=/tmp:size=1m", u={"user": user}, fresh={}) as (
            folder,
            container,
        ),
        session_at(folder) as session,
    ):
        fill = "! head -c 2000000 /dev/zero >/tmp/full"
        support.podman("exec", "--user", user, container, "sh", "-c", fill)
        with pytest.raises(OSError, match="No space"):
            call_sync(session.write_file("/tmp/more", b"x", user=None))
        for options in ({}, {"input": b"x"}, {"input": b"x" * 100_000}):
            with pytest.raises(SandboxLostError, match=r"disk is full|[Nn]o space"):
                sh(session, "echo lost", **options)
        assert sh(session, "rm /tmp/full").returncode == 0
        assert sh(session, "echo back").stdout == "back\n"

        support.podman("exec", container, "mv", "/usr/bin/mkfifo", "/usr/bin/mkfifo.away")
        with pytest.raises(SandboxLostError, match="mkfifo"):
            sh(session, "true")
        # A container that lacks it from the start is not the model's doing.
        with session_at(folder, "fresh") as fresh, pytest.raises(UnsupportedError, match="mkfifo"):
            sh(fresh, "true")

        support.podman("kill", container)
        with fails_as_ours(BridgeLostError):
            sh(session, "true")


def test_a_command_that_kills_everything_then_spoils_the_scratch_folder(folder, busybox_image):
    inside = "[ -e /run/.containerenv ] || exit; "
    with (
        SyncSandbox(busybox_image) as box,
        BridgeServer(box, binding_dir=folder, user_id="u"),
        session_at(folder) as session,
    ):
        support.require_own_namespaces(box)
        support.require_not_our_namespaces(sh(session, support.SHOW_NAMESPACES).stdout)
        done = sh(session, inside + "kill -9 -1 $$")
        assert (done.returncode, done.stderr) == (137, "")
        assert sh(session, "echo back").stdout == "back\n"

        assert box.exec(inside + "rm -rf /tmp && touch /tmp").returncode == 0
        for options in ({}, {"input": b"x" * 100_000}):
            with pytest.raises(SandboxLostError, match="Cannot store"):
                sh(session, "true", **options)
