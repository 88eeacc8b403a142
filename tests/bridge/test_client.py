"""What our client supplies, over each revision of the reference server and over our own."""

import asyncio
import contextlib
import errno
import hashlib
import itertools
import random
import secrets
import tempfile

import pytest

from dash_sandboxes import SyncSandbox
from dash_sandboxes._errors import (
    CommandTimeoutError,
    NotRunningError,
    OutputLimitError,
    SandboxLostError,
    UnknownUserError,
)
from dash_sandboxes._model.configs import BridgeConfig, PodmanConfig
from dash_sandboxes._model.session import Command
from dash_sandboxes._runtime.loop import call
from dash_sandboxes.bridge import BridgeServer
from dash_sandboxes.bridge._client.connection import Client
from dash_sandboxes.bridge._client.session import open_session
from tests import support
from tests.bridge.harness import ledger_of
from tests.bridge.reference_client import ReferenceClient

KIB, MIB = 1 << 10, 1 << 20

# The other revisions differ in how they report a timeout and treat links, and in nothing else.
every_revision = pytest.mark.parametrize(
    "config", ["current", "old", "strict", "ours"], indirect=True
)
every_file_revision = pytest.mark.parametrize(
    "config",
    ["current", pytest.param("old", marks=pytest.mark.slow), "strict", "ours"],
    indirect=True,
)


@pytest.fixture(scope="module")
def ours(busybox_image):
    """Our server over BusyBox, so the scripts meet a second shell and a second set of tools."""
    with (
        tempfile.TemporaryDirectory() as folder,
        SyncSandbox(PodmanConfig(image=busybox_image, user="agent")) as box,
        BridgeServer(box, binding_dir=folder, user_id="ours"),
    ):
        yield folder


@pytest.fixture
def config(request):
    folder = request.getfixturevalue("ours" if request.param == "ours" else "harness")
    return BridgeConfig(binding_dir=folder, user_id=request.param)


def pytest_generate_tests(metafunc):
    if not any(
        mark.args[0] == "config" for mark in metafunc.definition.iter_markers("parametrize")
    ):
        metafunc.parametrize("config", ["current", "ours"], indirect=True)


class Remote:
    def __init__(self, session):
        self.session = session
        self.cwd = f"/var/tmp/{secrets.token_hex(4)}"

    async def run(self, *argv, **options):
        return await call(self.session.exec(Command(argv, **{"cwd": self.cwd} | options)))

    async def sh(self, script, **options):
        return await self.run("sh", "-c", script, **options)

    async def file(self, method, name, *args, **options):
        work = getattr(self.session, method)(f"{self.cwd}/{name}", *args, user=None, **options)
        return await call(work)

    async def read(self, name, limit=None):
        return await self.file("read_file", name, limit=limit)

    async def until(self, condition):
        done = await self.sh(f"until {condition}; do sleep 0.05; done", timeout=60)
        assert done.returncode == 0


@contextlib.asynccontextmanager
async def connected(config):
    session = await call(open_session(config))
    try:
        yield Remote(session)
    finally:
        await call(session.close())


@pytest.fixture
async def remote(config):
    async with connected(config) as remote:
        earlier = len(ledger_of(config.binding_dir, config.user_id))
        await remote.file("make_dirs", "")
        yield remote
    lines = ledger_of(config.binding_dir, config.user_id)[earlier:]
    assert "internal" not in [line["code"] for line in lines], "a harness counts it as its fault"
    async with connected(config) as after:
        found = await after.sh(f"rm -rf {remote.cwd}; ls -d /tmp/.dash-bridge-*", cwd="/")
        assert len(found.stdout_bytes.split()) == 1, "only that call's own scratch folder is there"


async def test_streams_stay_apart_and_binary(remote):
    done = await remote.sh(r"printf 'a\377\0\r\n'; printf '\376b' >&2; exit 3")
    assert (done.stdout_bytes, done.stderr_bytes, done.returncode) == (b"a\xff\0\r\n", b"\xfeb", 3)
    assert not done.truncated


async def test_a_command_inherits_nothing_of_our_scripts(remote):
    done = await remote.sh("ls /proc/$$/fd; grep SigIgn /proc/$$/status; :")
    *descriptors, _, ignored = done.stdout_bytes.split()
    assert descriptors == [b"0", b"1", b"2"]
    assert int(ignored, 16) & 0x4003 == 0  # HUP, INT and TERM


async def test_opening_dev_stderr_loses_nothing(remote):
    done = await remote.sh("echo a >&2; echo b >/dev/stderr; echo c; echo d >/dev/stdout")
    assert (done.stdout_bytes, done.stderr_bytes) == (b"c\nd\n", b"a\nb\n")


async def test_arguments_and_variables_stay_text(remote):
    words = ["", "a b", "$(id)", "`id`", "'", '"', "\\", "\n", "*", "-n", "é😀", "caf\udce9"]
    done = await remote.run("printf", r"%s\0", *words)
    assert done.stdout_bytes.decode(errors="surrogateescape").split("\0")[:-1] == words
    env = {"ODD.NAME": "$(id)\n'", "PATH": "/nowhere", "HOME": "/elsewhere"}
    done = await remote.run("/usr/bin/env", "-0", env=env)
    seen = dict(pair.split("=", 1) for pair in done.stdout_bytes.decode().split("\0")[:-1])
    assert seen.items() >= env.items()
    assert seen["XDG_CACHE_HOME"].endswith("/.cache")
    assert not [name for name in seen if name.lower().startswith("dash_")]


async def test_a_megabyte_of_arguments(remote):
    words = [str(digit) * 100_000 for digit in range(10)]
    assert (await remote.run("printf", "%s", *words)).stdout_bytes == "".join(words).encode()


async def test_a_null_byte_is_refused(remote):
    for attempt in (
        remote.run("echo", "\0"),
        remote.run("true", env={"A": "\0"}),
        remote.read("\0"),
    ):
        with pytest.raises(ValueError, match="null byte"):
            await attempt


@pytest.mark.parametrize("size", [0, 1, 24 * 1024, 24 * 1024 + 1, 2 * MIB])
async def test_input(remote, size):
    data = random.Random(size).randbytes(size)
    assert (await remote.run("cat", input=data)).stdout_bytes == data


@pytest.mark.parametrize("config", ["current", "root", "ours"], indirect=True)
@pytest.mark.parametrize("size", [32 * KIB, 90 * KIB, 90 * KIB + 1, 180 * KIB, 5 * MIB + 1])
async def test_files_and_input_of_any_size_reach_any_user(remote, config, size):
    data, earlier = (
        random.Random(size).randbytes(size),
        ledger_of(config.binding_dir, config.user_id),
    )

    await remote.file("write_file", "file", data)
    digests = await remote.run("sha256sum", "file", "-", input=data)

    assert digests.stdout.split()[::2] == [hashlib.sha256(data).hexdigest()] * 2
    owner = await remote.run("stat", "-c", "%U", "file")
    assert owner.stdout == ("root\n" if config.user_id == "root" else "agent\n")
    lines = ledger_of(config.binding_dir, config.user_id)[len(earlier) :]
    uploads = [line for line in lines if line["op"] == "write_file"]
    assert len(uploads) == (0 if config.user_id == "current" else 2)


@pytest.mark.parametrize("config", ["current"], indirect=True)
def test_the_reference_servers_own_upload_fails_for_a_user_who_is_not_root(config):
    client = ReferenceClient(config.binding_dir, config.user_id)
    reply = client.call("write_file", path="/var/tmp/refused", data="eA==")
    assert (reply["code"], "chmod" in reply["error"]) == ("internal", True)


@pytest.mark.parametrize("config", ["current"], indirect=True)
@pytest.mark.parametrize("victim", ["/tmp/.dash-bridge-*/data.*", "/tmp/.dash-bridge-*"])
async def test_an_upload_that_loses_a_piece_writes_nothing(remote, config, monkeypatch, victim):
    real_call, pieces = Client.call, itertools.count()

    async def remove_before_the_second_piece(client, op, **fields):
        if fields.get("command", "").startswith("# upload a piece") and next(pieces) == 1:
            await real_call(client, "exec", command=f"rm -r {victim}", timeout_sec=60)
        return await real_call(client, op, **fields)

    await remote.run("true")
    monkeypatch.setattr(Client, "call", remove_before_the_second_piece)

    with pytest.raises(SandboxLostError, match="Cannot store"):
        await remote.file("write_file", "file", bytes(200 * KIB))
    assert await remote.file("list_dir", "") == []


@every_revision
async def test_an_exit_code_is_never_taken_for_a_timeout(remote):
    for script, code in {"exit 124": 124, "exit 137": 137, "kill -9 $$": 137}.items():
        done = await remote.sh(script, timeout=60)
        assert (done.returncode, done.stderr_bytes) == (code, b"")


@every_revision
async def test_a_timeout_keeps_the_output_and_ends_the_children(remote):
    with pytest.raises(CommandTimeoutError) as caught:
        await remote.sh("echo out; echo err >&2; sleep 300 & echo $! >pid; wait", timeout=2.5)
    assert (caught.value.stdout, caught.value.stderr) == ("out\n", "err\n")
    await remote.until("! kill -0 $(cat pid)")


@pytest.mark.slow
@every_revision
async def test_a_timeout_ends_a_command_that_ignores_term(remote):
    with pytest.raises(CommandTimeoutError) as caught:
        await remote.sh("trap '' TERM; echo $$ >pid; echo out; sleep 300", timeout=3)
    assert caught.value.stdout == "out\n"
    await remote.until("! kill -0 $(cat pid)")


@every_revision
async def test_a_command_that_kills_its_group_is_a_result(remote):
    done = await remote.sh("kill -9 0", timeout=60)
    assert done.returncode == 137


async def test_cancelling_ends_the_command(remote):
    running = asyncio.create_task(remote.sh("sleep 300 & echo $! >pid; wait"))
    await remote.until("[ -s pid ]")
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    await remote.until("! kill -0 $(cat pid)")


async def test_cancelling_at_any_moment_leaves_nothing(remote):
    for delay in (0, 0.001, 0.005, 0.02, 0.05):
        running = asyncio.create_task(remote.run("sleep", "301", input=b"x" * int(delay * MIB)))
        await asyncio.sleep(delay)
        running.cancel()
        await asyncio.wait([running])
    await remote.until("! ps -eo args | grep -x 'sleep 30[1]'")


async def test_closing_ends_calls_in_flight(remote, config):
    running = asyncio.create_task(remote.sh("echo $$ >pid; sleep 300"))
    await remote.until("[ -s pid ]")
    await call(remote.session.close())
    for refused in (running, remote.run("true")):
        with pytest.raises(NotRunningError):
            await refused
    async with connected(config) as again:
        again.cwd = remote.cwd
        await again.until("! kill -0 $(cat pid)")


async def test_a_background_writer_lives_and_does_not_hold_the_call(remote):
    writer = "until [ -e go ]; do sleep 0.05; done; dd if=/dev/zero bs=1M count=40 && touch done"
    assert (await remote.sh(f"echo early; ({writer}) &", timeout=60)).stdout_bytes == b"early\n"
    await remote.run("touch", "go")
    await remote.until("[ -e done ]")


async def test_long_output_keeps_its_tail_and_spares_the_disk(remote):
    script = "dd if=/dev/zero bs=1M count=70 2>/dev/null; du -sm /tmp/.dash-bridge-* >&2; echo end"
    done = await remote.sh(script, output_limit=1000)
    assert (done.stdout_bytes, done.truncated) == (b"\0" * 996 + b"end\n", True)
    assert int(done.stderr_bytes.split()[0]) < 40
    assert not (await remote.sh("printf 12345", output_limit=5)).truncated
    assert (await remote.sh("printf 123456", output_limit=5)).stdout_bytes == b"23456"


async def test_commands_that_cannot_start(remote):
    assert (await remote.run("no-such-program")).returncode == 127
    assert (await remote.run("cd", "/")).returncode == 127
    done = await remote.run("touch", f"{remote.cwd}/ran", cwd="/nowhere")
    assert done.returncode and b"/nowhere" in done.stderr_bytes
    assert await remote.file("list_dir", "") == []
    with pytest.raises(PermissionError) as caught:
        await remote.run("/etc/passwd")
    assert caught.value.filename == "/etc/passwd"


async def test_a_script_with_no_shebang_and_an_odd_name(remote):
    await remote.file("write_file", "a=b", b"echo ran $1", mode=0o755)
    assert (await remote.run("./a=b", "x")).stdout_bytes == b"ran x\n"


async def test_a_command_may_empty_tmp_but_not_our_folder(remote):
    inside = "[ -e /run/.containerenv ] || exit; "
    done = await remote.sh(inside + 'echo a; rm -rf /tmp/* 2>&-; mkdir "$TMPDIR"; echo b')
    assert done.stdout_bytes == b"a\nb\n"
    with pytest.raises(SandboxLostError, match="output was lost"):
        await remote.sh(inside + "echo a; until rm -rf /tmp/.dash-bridge-*; do :; done")


async def test_calls_overlap(remote):
    meet = "touch {0}; until [ $(ls | wc -l) = 12 ]; do sleep 0.2; done; echo {0}"
    results = await asyncio.gather(*(remote.sh(meet.format(n), timeout=120) for n in range(12)))
    assert [int(done.stdout_bytes) for done in results] == list(range(12))


async def test_only_the_servers_own_user_is_accepted(remote):
    for user in ("agent", "1000", "agent:1000"):
        assert (await remote.run("id", "-un", user=user)).stdout_bytes == b"agent\n"
    for user in ("root", "0", "agent:root"):
        with pytest.raises(UnknownUserError, match="as 'agent'"):
            await remote.run("touch", "ran", user=user)
    with pytest.raises(UnknownUserError):
        await call(remote.session.read_file("/etc/passwd", user="root", limit=None))
    assert await remote.file("list_dir", "") == []


@every_file_revision
async def test_files_are_written_in_place_and_through_links(remote):
    await remote.sh("echo old >file; chmod 751 file; ln -s file link; ln file twin")
    for data in (b"", b"\xff\r\n", b"x" * MIB):
        await remote.file("write_file", "link", data)
        assert await remote.read("twin") == await remote.read("link") == data
    listed = await remote.file("list_dir", "")
    assert [(info.name, info.kind) for info in listed] == [
        ("file", "file"),
        ("link", "symlink"),
        ("twin", "file"),
    ]
    info = await remote.file("stat", "link")
    assert (info.name, info.kind, info.size, info.mode) == ("link", "file", MIB, 0o751)


async def test_odd_file_names(remote):
    names = sorted(["-rf", "a\nb", "$(id)", ".hidden", "it's", "caf\udce9", "41ed 0 0 .", "end\n"])
    for name in names:
        await remote.file("write_file", f"new/{name}", b"data", mode=0o600)
        assert await remote.read(f"new/{name}") == b"data"
    listed = await remote.file("list_dir", "new")
    assert [(info.name, info.size, info.mode) for info in listed] == [(n, 4, 0o600) for n in names]


@every_file_revision
async def test_file_errors(remote):
    await remote.sh("touch file shut; chmod 0 shut; mkdir dir; mkdir -m 0 closed; mkfifo fifo")
    expected = [
        ("read_file", "missing", errno.ENOENT),
        ("read_file", "dir", errno.EISDIR),
        ("read_file", "shut", errno.EACCES),
        ("read_file", "fifo", errno.EINVAL),
        ("write_file", "dir", errno.EISDIR),
        ("write_file", "shut", errno.EACCES),
        ("write_file", "closed/new/file", errno.EACCES),
        ("write_file", "fifo", errno.EINVAL),
        ("write_file", "file/below", errno.ENOTDIR),
        ("stat", "missing", errno.ENOENT),
        ("list_dir", "missing", errno.ENOENT),
        ("list_dir", "file", errno.ENOTDIR),
        ("list_dir", "closed", errno.EACCES),
    ]
    extra = {"read_file": {"limit": None}, "write_file": {"data": b"x" * 100_000}}
    for method, name, number in expected:
        with pytest.raises(OSError) as caught:
            await remote.file(method, name, **extra.get(method, {}))
        found = (method, caught.value.filename, caught.value.errno)
        assert found == (method, f"{remote.cwd}/{name}", number), caught.value


@pytest.mark.slow
async def test_a_file_over_the_wires_limits(remote):
    data = random.Random(0).randbytes(33 * MIB)
    await remote.file("write_file", "big", data)
    assert await remote.read("big") == data
    await remote.file("write_file", "small", b"12345")
    assert await remote.read("small", limit=5) == b"12345"
    for name in ("big", "small"):
        with pytest.raises(OutputLimitError):
            await remote.read(name, limit=4)


@pytest.mark.fuzz
async def test_any_bytes_survive_as_arguments(remote):
    source = random.Random(support.FUZZ_SEED)
    alphabet = [*(bytes([byte]) for byte in range(1, 256)), *[b"'", b"\\", b"$", b"\n"] * 20]
    for _ in range(support.fuzz_rounds(3)):
        words = [b"".join(source.choices(alphabet, k=source.randrange(8))) for _ in range(30)]
        texts = [word.decode(errors="surrogateescape") for word in words]
        assert (await remote.run("printf", r"%s\0", *texts)).stdout_bytes.split(b"\0")[:-1] == words
