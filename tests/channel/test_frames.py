"""The codec, and the host against a guest that says anything at all."""

import asyncio
import contextlib
import errno
import re
import socket
import stat
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dash_sandboxes import EngineError, ProtocolError, SandboxError, _guest
from dash_sandboxes._channel import frames, trees
from dash_sandboxes._channel.frames import NUMBERS, Decoder, Frame, ToHost
from dash_sandboxes._channel.session import GuestSession
from dash_sandboxes._core.blame import Blame
from dash_sandboxes._model.engine import ContainerState, Stream
from dash_sandboxes._model.session import Command
from tests import support
from tests.core.fakes import Unremarkable


def encode(kind, stream, *numbers, data=b""):
    return frames.encode(kind, stream, *numbers, data_size=len(data)) + data


def byte_by_byte(received):
    """Output may arrive in any pieces."""
    return [frame._replace(data=byte) for frame in received for byte in bytes(frame.data) or [None]]


@st.composite
def valid_frames(draw, streams=st.integers(0, 2**32 - 1)):  # noqa: B008
    kind, stream = draw(st.sampled_from(ToHost)), draw(streams)
    if kind not in NUMBERS:
        return Frame(kind, stream, (), draw(st.binary(min_size=1, max_size=300)))
    numbers = (draw(st.integers(each.start, each.stop - 1)) for each in NUMBERS[kind])
    return Frame(kind, stream, tuple(numbers))


def wire(frame):
    return encode(frame.type, frame.stream, *frame.numbers, data=frame.data)


@given(st.lists(valid_frames()), st.data())
def test_frames_round_trip_under_any_split(sent, data):
    whole, decoder = b"".join(map(wire, sent)), Decoder()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(whole)))))
    pieces = [whole[a:b] for a, b in pairwise([0, *cuts, len(whole)])]
    for split in (pieces, [bytes([byte]) for byte in whole]):
        received = [frame for piece in split for frame in decoder.feed(piece)]
        assert byte_by_byte(received) == byte_by_byte(sent)


@given(st.binary())
def test_escaping_hides_the_detach_key_and_loses_nothing(data):
    escaped = frames.escape(data)
    assert 0x10 not in escaped
    assert re.sub(b"(?s)}(.)", lambda match: bytes([match[1][0] ^ 0x20]), escaped) == data


def test_an_oversized_frame_is_refused_by_its_header_alone():
    with pytest.raises(ProtocolError):
        Decoder().feed(frames.HEADER.pack(frames.MAX_DATA + 1, 1, ToHost.STDOUT))


def test_both_ends_number_things_alike():
    header = (Path(_guest.__file__).parent / "guest.h").read_text()
    twins = {
        "to_guest": frames.ToGuest,
        "to_host": ToHost,
        "stage": frames.Stage,
        "operation": frames.Operation,
    }
    for name, twin in twins.items():
        words = re.findall(r"[A-Z_]+", re.search(rf"enum {name} {{(.*?)}}", header, re.S)[1])
        numbered = {re.sub("^(OP|STAGE)_", "", word): n for n, word in enumerate(words, 1)}
        assert numbered == {member.name: member.value for member in twin}
    for name in ("MAX_DATA", "MAX_REQUEST", "INPUT_WINDOW", "OUTPUT_WINDOW", "MAX_TUNNELS"):
        value, shift = re.search(rf"{name} = (\d+)(?: << (\d+))?", header).groups("0")
        assert int(value) << int(shift) == getattr(frames, name)
    for name in ("TUNNEL_BIT", "FORWARD_BIT"):
        assert int(re.search(rf"{name} (0x\d+)", header)[1], 16) == getattr(frames, name)


class ScriptedGuest(Unremarkable):
    """A container whose guest greets, waits for a call, says its piece and hangs up."""

    name, lacks_working_dir = "scripted", False

    def __init__(self, *pieces):
        self.pieces, self.calls, self.tasks = pieces, 0, []

    async def open_stream(self, user, stdio):
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)
        piece = self.pieces[min(len(self.tasks), len(self.pieces) - 1)]
        self.tasks.append(asyncio.create_task(self.speak(theirs, piece)))
        return Stream(socket=ours, finish=lambda: asyncio.sleep(0, ""), direct=True)

    async def speak(self, sock, piece):
        loop = asyncio.get_running_loop()
        with sock, contextlib.suppress(OSError):
            await loop.sock_sendall(sock, encode(ToHost.HELLO, 0, 1, 2, 0, 0, len(self.tasks)))
            self.calls += bool(await loop.sock_recv(sock, 1 << 16))
            await loop.sock_sendall(sock, piece)

    async def state(self):
        return ContainerState(running=True, description="running")

    async def logs(self):
        return ""


def attempt(guest, work=lambda session: session.exec(Command(["x"], "/"))):
    async def run():
        faults = []
        asyncio.get_running_loop().set_exception_handler(lambda _, fault: faults.append(fault))
        session = GuestSession(guest, Blame(guest, ()))
        try:
            async with asyncio.timeout(60):
                return await work(session)
        finally:
            await session.close()
            assert not faults
            assert asyncio.all_tasks() <= {asyncio.current_task(), *guest.tasks}

    return asyncio.run(run())


STARTED, EXITED = encode(ToHost.STARTED, 1, 7), encode(ToHost.EXITED, 1, 0, 0)
FORWARDED = frames.TUNNEL_BIT | frames.FORWARD_BIT | 1
CONNECTED = encode(ToHost.CONNECTED, FORWARDED)


def test_only_a_call_that_never_started_is_repeated():
    never_started = ScriptedGuest(b"", STARTED + EXITED)
    assert (attempt(never_started).returncode, never_started.calls) == (0, 2)
    started = ScriptedGuest(STARTED, STARTED + EXITED)
    with pytest.raises(SandboxError, match="killed"):
        attempt(started)
    assert started.calls == 1


@pytest.mark.parametrize(
    "said",
    [
        b"Welcome to the cluster!\n",
        encode(ToHost.STDOUT, 99, data=b"for no call"),
        encode(ToHost.TAKEN, 1, 5),
        encode(ToHost.FAILED, 1, 99, 2),
        encode(ToHost.EXITED, 1, 256, 0),
        STARTED + encode(ToHost.STALE, 1),
        encode(ToHost.HELLO, 0, 1, 2, 0, 0, 0),
        encode(ToHost.CONNECTED, 1),
        encode(ToHost.ACCEPTED, FORWARDED, 0),
    ],
)
def test_a_bad_frame_ends_the_session(said):
    async def twice(session):
        with pytest.raises(ProtocolError):
            await session.exec(Command(["x"], "/"))
        await session.exec(Command(["x"], "/"))

    guest = ScriptedGuest(said, STARTED + EXITED)
    with pytest.raises(ProtocolError):
        attempt(guest, twice)
    assert guest.calls == 1


def test_a_host_that_cannot_replace_a_lost_guest_is_at_fault():
    class OutOfDescriptors(ScriptedGuest):
        async def open_stream(self, user, stdio):
            if self.tasks:
                raise EngineError("Too many open files")
            return await super().open_stream(user, stdio)

    with pytest.raises(EngineError, match="Too many open files"):
        attempt(OutOfDescriptors(b""))


CALLS = [
    lambda session: session.exec(Command(["x"], "/", input=b"in")),
    lambda session: session.read_file("/x", user=None, limit=100),
    lambda session: session.stat("/x", user=None),
    lambda session: session.list_dir("/x", user=None),
]
NEAR_STREAMS = st.sampled_from([0, 1, 1, 1, 1, 2, frames.TUNNEL_BIT | 1])


@given(
    st.lists(valid_frames(NEAR_STREAMS).map(wire) | st.binary(max_size=20) | st.just(EXITED)),
    st.sampled_from(CALLS),
)
def test_whatever_a_guest_says_ends_in_a_result_or_a_known_error(pieces, work):
    try:
        attempt(ScriptedGuest(b"".join(pieces)), work)
    except OSError as error:
        assert error.filename
    except SandboxError as error:
        assert error.message


async def fetch_through_a_forward(session):
    """What a client gets, and whether that ended with no reset."""
    port, loop, data = await session.forward(80), asyncio.get_running_loop(), b""
    with socket.socket() as client:
        client.setblocking(False)
        try:
            await loop.sock_connect(client, ("127.0.0.1", port))
            while piece := await loop.sock_recv(client, 1 << 16):
                data += piece
        except ConnectionResetError:
            return data, False
    return data, True


ANSWER = CONNECTED + encode(ToHost.STDOUT, FORWARDED, data=b"answer")


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([ANSWER + encode(ToHost.END_OUTPUT, FORWARDED)], (b"answer", True)),
        ([ANSWER + encode(ToHost.FAILED, FORWARDED, frames.Stage.SOCKET, 32)], (b"answer", False)),
        ([ANSWER, ANSWER], (b"answer", False)),
        ([b"", ANSWER + encode(ToHost.END_OUTPUT, FORWARDED)], (b"answer", True)),
        ([b""], (b"", False)),
    ],
    ids=["whole", "broken", "guest lost", "guest lost before it connected", "every guest lost"],
)
def test_a_forwarded_answer_looks_complete_only_if_it_is(private_network, pieces, expected):
    assert attempt(ScriptedGuest(*pieces), fetch_through_a_forward) == expected


@settings(max_examples=support.fuzz_rounds(40))
@given(st.lists(valid_frames(st.sampled_from([0, 1, FORWARDED, FORWARDED, FORWARDED + 1]))))
def test_whatever_a_guest_says_a_forwarded_connection_ends(private_network, said):
    script = CONNECTED + b"".join(map(wire, said))
    data, is_whole = attempt(ScriptedGuest(script), fetch_through_a_forward)
    ours = [frame for frame in said if frame.stream == FORWARDED]
    assert b"".join(frame.data for frame in ours).startswith(data)
    assert not is_whole or ToHost.END_OUTPUT in [frame.type for frame in ours]


@pytest.mark.parametrize("held", [3, 3000])
def test_who_has_used_up_the_terminals(held, monkeypatch):
    async def listing(*_, **__):
        return [None] * held

    async def spawn(session):
        process = await session.spawn(Command(["x"], "/"), tty=True)
        return process.exit_code(), await process.stdout.read_all()

    monkeypatch.setattr(GuestSession, "list_dir", listing)
    guest = ScriptedGuest(encode(ToHost.FAILED, 1, frames.Stage.TERMINAL, errno.ENOSPC))
    if held == 3:
        with pytest.raises(EngineError, match="host has no terminals left"):
            attempt(guest, spawn)
    else:
        message = b"cannot open a terminal for x: /dev/ptmx: too many are open\n"
        assert attempt(guest, spawn) == (126, message)


def entry(kind, name, contents=None):
    header = trees.ENTRY.pack(kind | 0o6755, 0, 0, len(name)) + name
    if contents is None:
        return header
    return header + trees.CHUNK.pack(len(contents)) + contents + trees.CHUNK.pack(0)


NAMES = st.sampled_from([b"a", b"b", b"..", b".", b"", b"../outside/x", b"a/x", b"/x", b"x\0"])
ENTRIES = st.one_of(
    NAMES.map(lambda name: entry(stat.S_IFDIR, name)),
    NAMES.map(lambda name: entry(stat.S_IFREG, name, b"hostile")),
    st.tuples(NAMES, st.sampled_from([b"../outside", b"../outside/victim", b"../../outside"])).map(
        lambda pair: entry(stat.S_IFLNK, *pair)
    ),
    st.just(trees.ENTRY.pack(0, 0, 0, 0)),
    st.binary(max_size=30),
)


def unpack_beside_a_victim(base, entries):
    (base / "outside").mkdir()
    (base / "outside" / "victim").write_text("safe")
    unpacker = trees.Unpacker(base / "target")
    with contextlib.suppress(ProtocolError, OSError), contextlib.closing(unpacker):
        unpacker.feed(b"".join([entry(stat.S_IFDIR, b""), *entries]))
    assert sorted(path.name for path in base.iterdir()) == ["outside", "target"]
    assert [(p.name, p.read_text()) for p in (base / "outside").iterdir()] == [("victim", "safe")]
    assert not any(path.lstat().st_mode & 0o6000 for path in (base / "target").iterdir())


@given(entries=st.lists(ENTRIES, max_size=8))
def test_a_download_never_writes_outside_its_target(tmp_path_factory, entries):
    unpack_beside_a_victim(tmp_path_factory.mktemp("download"), entries)


def test_a_download_never_writes_through_a_link_that_it_made(tmp_path):
    links = [
        entry(stat.S_IFLNK, b"a", b"../outside"),
        entry(stat.S_IFLNK, b"b", b"../outside/victim"),
    ]
    over_them = [
        entry(stat.S_IFREG, b"b", b"new"),
        entry(stat.S_IFDIR, b"a"),
        entry(stat.S_IFREG, b"victim", b"new"),
    ]
    unpack_beside_a_victim(tmp_path, links + over_them)
    assert (tmp_path / "target" / "a" / "victim").read_text() == "new"
