"""Both ends of the link to a Slurm node, over a socket pair. It needs no cluster."""

import asyncio
import contextlib
import os
import socket
import struct

import pytest

from dash_sandboxes import (
    ConfigError,
    EngineError,
    ImageError,
    SandboxLostError,
    StartupError,
    UnknownUserError,
    UnsupportedError,
)
from dash_sandboxes._engines.worker import calls, link
from dash_sandboxes._model.engine import Identity
from dash_sandboxes._runtime.tasks import Tasks


class End:
    """A link that is receiving."""

    def __init__(self, reader, writer, tasks, **options):
        self.writer, self.messages = writer, asyncio.Queue()
        self.link = link.Link(reader, writer, tasks, **options)
        self.ending = tasks.start(self.link.receive(self.messages.put_nowait))


@contextlib.asynccontextmanager
async def linked(**options):
    """The eval's end, and the node's, which gets the options."""
    ours, theirs = [await asyncio.open_connection(sock=end) for end in socket.socketpair()]
    async with Tasks() as tasks:
        ends = End(*ours, tasks), End(*theirs, tasks, **options)
        try:
            yield ends
        finally:
            for end in ends:
                end.link.drop_streams()
                end.writer.transport.abort()


@contextlib.asynccontextmanager
async def stream(end, channel):
    """What a session or a guest holds: a reader and a writer."""
    held, relayed = socket.socketpair()
    await end.link.attach(channel, relayed)
    reader, writer = await asyncio.open_connection(sock=held)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def round_trip(sender, receiver):
    """Frames keep their order, so all that was sent before has been delivered."""
    sender.link.send(mark=True)
    assert await receiver.messages.get() == {"mark": True}


async def test_messages_arrive_in_order_with_dataclasses_and_any_text():
    async with linked() as (host, node):
        host.link.send(identity=Identity(name="one"))
        host.link.send(text="\0\n\udcff")
        assert Identity(**(await node.messages.get())["identity"]) == Identity(name="one")
        assert await node.messages.get() == {"text": "\0\n\udcff"}


async def test_a_stream_carries_every_byte_each_way_and_then_its_end():
    data = os.urandom(3 << 20)
    async with (
        linked() as (host, node),
        stream(host, 1) as (from_guest, to_guest),
        stream(node, 1) as (from_session, to_session),
    ):
        to_guest.write(data)
        assert await from_session.readexactly(len(data)) == data
        to_session.write(data[::-1])
        to_session.write_eof()
        assert await from_guest.read() == data[::-1]


async def test_a_reader_that_has_stopped_holds_up_only_its_own_writer_and_loses_nothing():
    flood = os.urandom(16 << 20)
    async with (
        linked() as (host, node),
        stream(host, 1) as (late, _),
        stream(node, 1) as (_, unread),
        stream(host, 2) as (reader, _),
        stream(node, 2) as (_, writer),
    ):
        unread.write(flood)
        for _ in range(300):  # ample for the whole flood to cross, if nothing held it
            writer.write(b"through")
            assert await reader.readexactly(7) == b"through"
        assert unread.transport.get_write_buffer_size() > len(flood) - 16 * link.WINDOW
        assert await late.readexactly(len(flood)) == flood


async def test_a_stream_that_waits_for_room_ends_with_its_reader():
    async with linked() as (host, node), stream(node, 1) as guest:
        async with stream(host, 1):
            guest[1].write(bytes(16 << 20))
            await round_trip(node, host)
        with contextlib.suppress(ConnectionError):  # a reset is an end too
            assert await guest[0].read() == b""
        await round_trip(node, host)


async def test_the_node_passes_nothing_on_until_it_may():
    asked, allowed = asyncio.Event(), asyncio.Event()

    async def may_relay():
        asked.set()
        await allowed.wait()

    async with (
        linked(may_relay=may_relay) as (host, node),
        stream(host, 1) as (reader, _),
        stream(node, 1) as (_, writer),
    ):
        writer.write(b"result")
        await asked.wait()
        await round_trip(node, host)
        host.link.detach(1)
        assert await reader.read() == b""


async def test_bytes_for_a_stream_that_has_ended_are_dropped():
    async with linked() as (host, node):
        node.writer.write(struct.pack("<II", 9, 4) + b"late")
        await round_trip(node, host)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "its stream ended"),
        (struct.pack("<II", 1, 10) + b"cut", "its stream ended"),
        (b"a line that someone printed\n", "its stream was garbled"),
        (struct.pack("<II", 0, 2) + b"{]", "its stream was garbled"),
    ],
)
async def test_receiving_says_how_the_link_ended(data, reason):
    async with linked() as (host, node):
        node.writer.write(data)
        node.writer.close()
        assert await host.ending == reason
        assert host.messages.empty()


async def test_silence_ends_the_link_and_answered_heartbeats_do_not(monkeypatch):
    monkeypatch.setattr(link, "HEARTBEAT_SECONDS", 0.05)
    async with linked() as (host, node), Tasks() as tasks:
        watch = tasks.start(host.link.until_silent())
        for _ in range(3 * link.SILENT_TICKS):
            assert await node.messages.get() == {}
            node.link.send()
        assert not watch.done()
        assert await watch == "it stopped answering"


def relayed(error):
    return calls.rebuild_error("On n1", **calls.describe_error(error))


@pytest.mark.parametrize(
    "kind", [ConfigError, UnsupportedError, UnknownUserError, ImageError, StartupError, EngineError]
)
def test_an_error_keeps_its_class_and_remedy(kind):
    error = relayed(type("OfAnEngine", (kind,), {})("It broke.", remedy="Mend it."))
    assert (type(error), str(error)) == (kind, "On n1: It broke.\nMend it.")
    assert error.remedy == "Mend it."


def test_a_failed_start_keeps_its_service():
    assert relayed(StartupError("It exited.", service="db")).service == "db"


def test_a_node_cannot_blame_the_sandboxs_contents():
    assert type(relayed(SandboxLostError("It is gone."))) is EngineError
