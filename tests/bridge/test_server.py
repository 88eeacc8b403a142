"""Our server over real Podman, as a client written from the wire description sees it."""

import errno
import json
import random
import re
import secrets
import socket
import stat
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dash_sandboxes import (
    BridgeConfig,
    ConfigError,
    NotRunningError,
    PodmanConfig,
    Sandbox,
    SyncSandbox,
    UnsupportedError,
)
from dash_sandboxes._core.sandbox import session_of
from dash_sandboxes.bridge import BindingInUseError, BridgeError, BridgeServer, InvalidBindingError
from dash_sandboxes.bridge._server import listener, operations
from tests import support
from tests.bridge.reference_client import ReferenceClient, read_reply

MIB = 1 << 20


@pytest.fixture(scope="module")
def box(debian_image):
    with SyncSandbox(PodmanConfig(image=debian_image, user="agent")) as box:
        yield box


@pytest.fixture(scope="module")
def server(box):
    with (
        tempfile.TemporaryDirectory() as folder,
        BridgeServer(box, binding_dir=folder, user_id="u") as server,
    ):
        yield server


@pytest.fixture
def client(server):
    return ReferenceClient(server.binding_path.parent, "u")


@pytest.fixture
def here(client):
    path = f"/var/tmp/{secrets.token_hex(4)}"
    client.sh(f"mkdir {path}")
    yield path
    assert client.sh(f"find {path} -name '.dash-draft-*'; rm -rf {path}") == ""


def ledger(server):
    return [json.loads(line) for line in server.ledger_path.read_text().splitlines()]


def test_the_binding_is_private_and_true(box, server, client):
    binding = client.binding
    for path in (server.binding_path, server.ledger_path, Path(binding["socket"])):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert re.fullmatch("[0-9a-f]{32}", binding["nonce"])
    assert binding["nonce"][:8] not in binding["temp_dir"]
    assert (binding["workdir"], binding["home"]) == (box.working_dir, "/home/agent")
    assert client.sh(f"touch {binding['temp_dir']}/a; echo $PATH") == binding["path"] + "\n"


def test_exec(box, client):
    reply = client.call(
        "exec", command="[[ $A ]] && echo $A $PWD; echo é >&2; exit 3", env={"A": "1"}
    )
    stdout = f"1 {box.working_dir}\n"
    assert reply == {"ok": True, "stdout": stdout, "stderr": "é\n", "return_code": 3}
    assert (
        client.call("exec", command=r"pwd; printf '\377'", cwd="/etc")["stdout"] == "/etc\n\ufffd"
    )
    assert client.call("exec", command="exit 124", timeout_sec=60)["return_code"] == 124


def test_an_agents_mistake_is_a_result(client):
    for fields in ({"cwd": "/nowhere"}, {"command": "echo \0"}, {"env": {"A=B": "c"}}):
        reply = client.call("exec", **{"command": "true"} | fields)
        assert reply["ok"] and reply["return_code"] > 0 and reply["stderr"]


def test_a_timeout_is_a_success_reply(client):
    assert client.call("exec", command="echo so far; sleep 300", timeout_sec=2) == {
        "ok": True,
        "stdout": "so far\n",
        "stderr": "command timed out after 2 seconds",
        "return_code": -1,
        "timed_out": True,
    }


def test_the_budget_limits_every_command(box, folder):
    with BridgeServer(box, binding_dir=folder, user_id="u", budget=0.5):
        reply = ReferenceClient(folder, "u").call("exec", command="sleep 300", timeout_sec=200)
    assert reply["stderr"] == "command timed out after 1 seconds"
    with pytest.raises(ConfigError, match="budget"):
        BridgeServer(box, binding_dir=folder, user_id="u", budget=0)


def test_output_that_is_cut_says_so(client, monkeypatch):
    monkeypatch.setattr(operations, "OUTPUT_LIMIT", 4)
    reply = client.call("exec", command="printf 123456")
    assert reply["stdout"] == "3456" and "cut" in reply["stderr"]


def test_hanging_up_does_not_stop_a_command(client, here):
    with client.connect() as connection:
        connection.sendall(client.request("exec", command=f"sleep 0.3; touch {here}/a").encode())
    support.wait_until(lambda: client.code("stat", path=f"{here}/a") == "ok")


def test_reading(client, here):
    client.sh(
        f"cd {here}; printf 'a\\377' >file; mkdir dir; ln -s file link; ln -s dir to-dir;"
        "ln -s gone dangling; ln -s loop loop; touch .dot $'new\\nline'; mkfifo fifo"
    )
    assert client.call("stat", path=f"{here}/link") == {"ok": True, "is_dir": False, "size": 2}
    assert client.call("stat", path=here) == {"ok": True, "is_dir": True, "size": 0}
    assert client.read(f"{here}/link") == b"a\xff"
    entries = client.call("read_dir", path=here)["entries"]
    assert {entry["name"]: (entry["is_dir"], entry["size"]) for entry in entries} == {
        **dict.fromkeys(("file", "link"), (False, 2)),
        **dict.fromkeys(("dir", "to-dir"), (True, 0)),
        **dict.fromkeys(("dangling", "loop", ".dot", "new\nline", "fifo"), (False, 0)),
    }
    for op in ("stat", "read_dir", "read_file"):
        for name in ("missing", "dangling", "loop", "file/below"):
            assert client.code(op, path=f"{here}/{name}") == "not_found"
        assert client.code(op, path="/a\0") == "bad_path"
    assert client.code("read_dir", path=f"{here}/file") == "not_found"
    assert client.code("read_file", path=here) == "is_dir"
    assert client.code("read_file", path=f"{here}/fifo") == "non_regular"
    assert client.code("read_file", path="/etc/shadow") == "permission_denied"


def test_writing_replaces(client, here):
    assert client.code("write_file", path=f"{here}/a/b/file", data=b"\0\xff", mode=0o777) == "ok"
    assert client.read(f"{here}/a/b/file") == b"\0\xff"
    client.sh(f"cd {here}; ln -s a/b/file link; touch old; chmod 700 old")
    for name in ("link", "old"):
        assert client.code("write_file", path=f"{here}/{name}") == "ok"
    found = client.sh(f"cd {here}; stat -c '%a %s' a/b/file link old")
    assert found.splitlines() == ["777 2", "644 0", "644 0"]
    assert client.code("write_file", path=f"{here}/a", data=b"x") == "is_dir"
    assert client.code("write_file", path=f"{here}/old/below") == "io_error"
    assert client.code("write_file", path="/etc/new") == "permission_denied"


def test_the_size_caps(client, here):
    path, data = f"{here}/big", random.Random(0).randbytes(32 * MIB)
    assert client.code("write_file", path=path, data=data) == "ok"
    assert client.read(path) == data
    client.sh(f"echo >>{path}")
    for reply in (
        client.call("read_file", path=path),
        client.call("write_file", path=path, data=data + b"\n"),
    ):
        assert (reply["code"], reply["size"], reply["limit"]) == (
            "too_large",
            len(data) + 1,
            32 * MIB,
        )
    # Size comes before syntax, and the sender gets to read the refusal.
    assert client.send(b"x" * (60 * MIB))["code"] == "too_large"


TREE = [
    {"path": "run.sh", "data": b"echo", "mode": 0o755},
    {"path": "a/b/empty", "data": None},
]


@pytest.fixture(params=["renames folders", "renames only files"])
def file_system(request, box, monkeypatch):
    """The second is how Apptainer's overlay behaves in a folder of the image."""
    session = session_of(box)
    rename = session.rename

    async def rename_file(source, target, *, user):
        if (await session.stat(source, user=user)).is_dir:
            raise OSError(errno.EXDEV, "Invalid cross-device link", source)
        await rename(source, target, user=user)

    if request.param == "renames only files":
        monkeypatch.setattr(session, "rename", rename_file)


def test_project_publishes_once(client, here, file_system):
    path = f"{here}/new/tree"
    assert client.code("project", path=path, files=TREE) == "ok"
    listing = f"cd {path}; stat -c '%n %a %s' run.sh a/b/empty; find . | wc -l"
    assert client.sh(listing).splitlines() == ["run.sh 755 4", "a/b/empty 644 0", "5"]
    assert client.code("project", path=path, files=[TREE[0] | {"mode": 0o600}, TREE[1]]) == "ok"
    changed = [TREE[0] | {"data": b"exit"}, TREE[1]]
    for files in ([], TREE[:1], changed, [*TREE, {"path": "more"}]):
        assert client.code("project", path=path, files=files) == "conflict"
    assert client.sh(listing).splitlines() == ["run.sh 755 4", "a/b/empty 644 0", "5"]
    client.sh(f"mkdir {path}/extra")
    assert client.code("project", path=path, files=TREE) == "conflict"


def test_project_never_replaces(client, here, file_system):
    assert [client.code("project", path=f"{here}/empty") for _ in range(2)] == ["ok", "ok"]
    client.sh(f"cd {here}; touch file; ln -s gone dangling")
    for name in ("empty", "file", "dangling"):
        assert client.code("project", path=f"{here}/{name}", files=TREE) == "conflict"
    assert client.sh(f"find {here} -mindepth 2") == ""


def test_racing_projections_have_one_winner(client, here, file_system):
    def project(number):
        files = [{"path": "n", "data": b"%d" % (number % 2)}]
        return client.code("project", path=f"{here}/tree", files=files)

    with ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(project, range(8)))
    winner = int(client.read(f"{here}/tree/n"))
    assert codes == ["ok" if number % 2 == winner else "conflict" for number in range(8)]


@pytest.mark.parametrize(
    "names",
    [["/a"], ["../a"], ["a/../b"], [""], ["."], ["a/"], ["a", "./a"], ["a", "a/b"]],
    ids=str,
)
def test_project_refuses_a_bad_entry(client, here, names):
    files = [{"path": name} for name in ["fine", *names]]
    assert client.code("project", path=f"{here}/tree", files=files) == "bad_path"
    assert client.call("read_dir", path=here)["entries"] == []


def test_the_envelope_is_checked_in_order(client):
    for body in (b"", b"{", b"\xff", b"[" * 100_000, b"{}{}"):
        assert client.send(body)["code"] == "bad_request"
    assert client.send(b"[]")["code"] == "internal"
    for nonce in (None, "wrong", 1, "é\ud800", client.binding["nonce"][:-1]):
        reply = client.call("no such op", nonce=nonce)
        assert reply["code"] == "bad_nonce" and client.binding["nonce"] not in str(reply)
    for op in (None, "delete", ["ping"]):
        assert client.code(op) == "bad_op"
    assert client.code("exec") == client.code("stat") == "internal"
    assert client.code("exec", command="true", timeout_sec=1.5) == "internal"
    assert client.code("write_file", path="/var/tmp/never", data="not base64") == "internal"
    assert client.code("ping", unknown="key") == "ok"
    assert client.send(client.request("ping").rstrip().encode())["ok"]


@pytest.mark.fuzz
def test_any_request_gets_a_reply_that_go_can_read(client, here, caplog):
    source = random.Random(support.FUZZ_SEED)
    values = [None, "", "\0", "\ud800", "eA==", -1, 420, 10**30, 1.5, True, [], [1], {}, {"a": 1}]
    values += [[{"path": "x" * 300}], [{"path": "a", "mode": -1}], {"\ud800": "\udcff"}]
    for _ in range(support.fuzz_rounds(200)):
        fields = {"path": f"{here}/{source.choice(['a', 'a/b', 'x' * 300])}", "command": "true"}
        for name in source.sample(["cwd", "env", "timeout_sec", "data", "mode", "files"], 2):
            fields[name] = source.choice(values)
        ops = ["exec", "stat", "read_dir", "read_file", "write_file", "project"]
        client.call(source.choice(ops), **fields)
    assert "A bridge call failed" not in caplog.text


def test_slow_clients_hold_up_nobody(client, here, monkeypatch):
    with client.connect() as unfinished, client.connect() as deaf, client.connect() as waiting:
        unfinished.sendall(b'{"nonce":')
        for connection, command in {
            deaf: "head -c 3000000 /dev/zero",
            waiting: f"until [ -e {here}/go ]; do sleep 0.05; done",
        }.items():
            connection.sendall(client.request("exec", command=command).encode())
            connection.shutdown(socket.SHUT_WR)
        client.sh(f"touch {here}/go")
        assert read_reply(waiting)["return_code"] == 0
    with monkeypatch.context() as patch:
        patch.setattr(listener, "TRANSFER_WAIT", 0.5)
        with client.connect() as never_shuts_down:
            never_shuts_down.sendall(client.request("ping").encode())
            assert "shut down the write side" in read_reply(never_shuts_down)["error"]


def test_the_ledger(box, folder):
    began, path = time.time(), folder / "logs" / "calls.jsonl"
    with BridgeServer(box, binding_dir=folder, user_id="u", ledger=path) as server:
        client = ReferenceClient(folder, "u")
        client.call("exec", command="exit 3 #" + "é" * 300, verifier=True)
        client.call("read_file", path="/missing")
        client.call("ping", nonce="wrong")
        client.send(b"nonsense")
    entries = ledger(server)
    assert all(began <= entry["ts"] <= time.time() for entry in entries)
    assert client.binding["nonce"] not in path.read_text()
    fixture = support.ROOT / "tests" / "fixtures" / "bridge" / "ledger-v1.jsonl"
    expected = [json.loads(line) for line in fixture.read_text().splitlines()]
    for entry in (*entries, *expected):
        assert (type(entry.pop("ts")), type(entry.pop("elapsed_ms"))) == (float, int)
    assert entries == expected


def test_a_ledger_with_holes_is_an_error(box, folder):
    with (
        pytest.raises(BridgeError, match="lacks some calls"),
        BridgeServer(box, binding_dir=folder, user_id="u", ledger="/dev/full"),
    ):
        ReferenceClient(folder, "u")
    assert list(folder.iterdir()) == []


def test_stopping_ends_calls_and_leaves_only_the_ledger(box, folder):
    with BridgeServer(box, binding_dir=folder, user_id="u") as server:
        client = ReferenceClient(folder, "u")
        pid = f"{client.binding['temp_dir']}/deep/pid"
        connection = client.connect()
        command = f"mkdir $(dirname {pid}); echo $$ >{pid}; sleep 300"
        connection.sendall(client.request("exec", command=command).encode())
        connection.shutdown(socket.SHUT_WR)
        support.wait_until(lambda: client.call("stat", path=pid).get("size"))
        process = int(client.read(pid))
    with connection:
        assert connection.recv(1) == b""
    assert [path.name for path in folder.iterdir()] == ["u.ledger.jsonl"]
    assert (ledger(server)[-1]["op"], ledger(server)[-1]["ok"]) == ("exec", False)
    assert not box.exec(["test", "-e", client.binding["temp_dir"]]).success
    support.wait_until(lambda: not box.exec(f"kill -0 {process}").success)


def test_a_long_folder_moves_the_socket(box, folder):
    folder /= "x" * 120
    with BridgeServer(box, binding_dir=folder, user_id="u"):
        address = Path(ReferenceClient(folder, "u").binding["socket"])
        assert len(str(address)) <= 100
        assert stat.S_IMODE(address.parent.stat().st_mode) == 0o700
        with pytest.raises(BindingInUseError), BridgeServer(box, binding_dir=folder, user_id="u"):
            pass
    assert not address.parent.exists()


def test_a_live_server_is_left_alone(box, server, client):
    before = ledger(server)
    folder = server.binding_path.parent
    with pytest.raises(BindingInUseError), BridgeServer(box, binding_dir=folder, user_id="u"):
        pass
    assert ledger(server) == before
    assert ReferenceClient(folder, "u").binding == client.binding


def test_a_stale_binding_is_replaced_and_another_file_is_not(box, folder):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(folder / "u.sock"))
    stale = {"socket": str(folder / "u.sock"), "nonce": "old", "workdir": "/"}
    (folder / "u.json").write_text(json.dumps(stale))
    with BridgeServer(box, binding_dir=folder, user_id="u"):
        assert ReferenceClient(folder, "u").binding["socket"] == stale["socket"]
    (folder / "u.json").write_text('{"name": "mine"}')
    with pytest.raises(InvalidBindingError), BridgeServer(box, binding_dir=folder, user_id="u"):
        pass
    assert (folder / "u.json").read_text() == '{"name": "mine"}'
    with (
        pytest.raises(BridgeError, match="Cannot serve"),
        BridgeServer(box, binding_dir=folder / "u.json", user_id="u"),
    ):
        pass


def test_a_killed_guest_is_the_agents_and_a_lost_container_is_not(busybox_image, folder):
    with SyncSandbox(busybox_image) as box, BridgeServer(box, binding_dir=folder, user_id="u"):
        client = ReferenceClient(folder, "u")
        reply = client.call("exec", command="[ -e /run/.containerenv ] && kill -9 $PPID; sleep 300")
        assert reply["return_code"] == 137
        assert client.sh("echo on") == "on\n"
        box.stop()
        assert client.code("ping") == "ok"
        assert client.code("exec", command="true") == client.code("stat", path="/") == "internal"


async def test_a_sandbox_must_be_running_and_have_a_shell(scratch_image, folder):
    box = Sandbox(scratch_image)
    with pytest.raises(NotRunningError):
        await BridgeServer(box, binding_dir=folder, user_id="u").__aenter__()
    async with box:
        with pytest.raises(UnsupportedError, match="no /bin/sh"):
            await BridgeServer(box, binding_dir=folder, user_id="u").__aenter__()
    assert list(folder.iterdir()) == []


FORKING = """
import os, sys
from dash_sandboxes import BridgeConfig, SyncSandbox
from dash_sandboxes.bridge import BridgeServer

image, folder = sys.argv[1:]
with SyncSandbox(image) as box, BridgeServer(box, binding_dir=folder, user_id="u"):
    if (child := os.fork()) == 0:
        sys.exit()
    print(os.waitpid(child, 0)[1])
    with SyncSandbox(BridgeConfig(binding_dir=folder, user_id="u")) as bridged:
        print(bridged.exec("echo served").stdout)
"""


def test_a_forked_child_that_exits_leaves_the_server_alone(busybox_image, folder):
    done = support.run(sys.executable, "-c", FORKING, busybox_image, folder, timeout=90)
    assert done.stdout.split() == ["0", "served"]


@pytest.mark.slow
async def test_a_bridged_sandbox_can_be_served_again(harness, folder):
    async with (
        Sandbox(BridgeConfig(binding_dir=harness, user_id="old")) as box,
        BridgeServer(box, binding_dir=folder, user_id="u"),
    ):
        client = ReferenceClient(folder, "u")
        path = f"{client.binding['temp_dir']}/tree"
        assert [client.code("project", path=path, files=TREE) for _ in range(2)] == ["ok", "ok"]
        assert client.code("write_file", path=f"{path}/run.sh", data=b"id -un") == "ok"
        assert client.sh(f"sh {path}/run.sh") == "agent\n"
    async with Sandbox(BridgeConfig(binding_dir=harness, user_id="old")) as box:
        assert not (await box.exec(["test", "-e", client.binding["temp_dir"]])).success
