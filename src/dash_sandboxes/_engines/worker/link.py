"""Messages and guests' streams, both ways, over one byte stream, such as srun gives us.

A frame is a channel's number, a size and that many bytes. Channel 0 carries JSON messages. On any
other, an empty frame ends the stream. Each stream has a window, so one that floods the link, or
whose reader has stopped, holds up no other for long. Channels from `FIRST_TUNNEL` on belong to
`tunnels`, which has windows of its own.
"""

import asyncio
import contextlib
import dataclasses
import json
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ..._runtime.spawning import socket_pair
from ..._runtime.tasks import Tasks

# A site's task prolog may print before the node program does.
GREETING = b"\0dash-sandboxes node 1\0"
HEARTBEAT_SECONDS = 10.0
SILENT_TICKS = 4
FIRST_TUNNEL = 1 << 31

_HEADER = struct.Struct("<II")
WINDOW = 256 << 10
_MAX_FRAME = 127 << 20  # the longest list of changes fits, and no text passes for a size

Message = dict[str, Any]


@dataclasses.dataclass
class _Stream:
    writer: asyncio.StreamWriter
    # How much more we may send, and how much we have been sent since we last made room.
    room: int = WINDOW
    owed: int = 0
    has_room: asyncio.Event = dataclasses.field(default_factory=asyncio.Event)


class Link:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        tasks: Tasks,
        *,
        may_relay: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        """`may_relay` is awaited between reading a stream's bytes and passing them on."""
        self._reader, self._writer, self._may_relay = reader, writer, may_relay
        self._tasks = tasks
        self._streams: dict[int, _Stream] = {}
        self._quiet_ticks = 0
        self.on_tunnel: Callable[[int, bytes], None] | None = None

    def send(self, **message: object) -> None:
        self.write(0, json.dumps(message, default=_plain).encode())

    def write(self, channel: int, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(channel, len(data)) + data)

    async def attach(self, channel: int, stream: socket.socket) -> None:
        """Carry `stream` as `channel` until either side ends it."""
        reader, writer = await asyncio.open_connection(sock=stream, limit=WINDOW)
        self._streams[channel] = _Stream(writer)
        self._tasks.start(self._relay(channel, reader, self._streams[channel]))

    async def nested(self, channel: int, tasks: Tasks) -> "Link":
        """One that runs inside `channel` until `tasks` is closed. Both ends make theirs."""
        ours, carried = socket_pair()
        await self.attach(channel, carried)
        reader, writer = await asyncio.open_connection(sock=ours, limit=WINDOW)
        tasks.start(asyncio.Event().wait()).add_done_callback(lambda _: writer.transport.abort())
        return Link(reader, writer, tasks)

    def detach(self, channel: int) -> None:
        if stream := self._streams.pop(channel, None):
            stream.writer.close()
            stream.has_room.set()

    def drop_streams(self) -> None:
        for channel, stream in list(self._streams.items()):
            stream.writer.transport.abort()
            self.detach(channel)

    async def _relay(self, channel: int, reader: asyncio.StreamReader, stream: _Stream) -> None:
        data = b"more"
        while data:
            data = b""
            while stream.room <= 0 and channel in self._streams:
                stream.has_room.clear()
                await stream.has_room.wait()
            with contextlib.suppress(OSError):
                await self._writer.drain()
                data = await reader.read(stream.room if stream.room > 0 else WINDOW)
            if self._may_relay:
                await self._may_relay()
            stream.room -= len(data)
            self.write(channel, data)
        self.detach(channel)

    async def receive(
        self, on_message: Callable[[Message], None], on_frame: Callable[[], None] | None = None
    ) -> str:
        """Until the link ends; then say how. `on_frame` comes before each one is delivered."""
        try:
            while True:
                channel, size = _HEADER.unpack(await self._reader.readexactly(_HEADER.size))
                if size > _MAX_FRAME:
                    return "its stream was garbled"
                data = await self._reader.readexactly(size)
                self._quiet_ticks = 0
                if on_frame:
                    on_frame()
                if channel >= FIRST_TUNNEL and self.on_tunnel:
                    self.on_tunnel(channel, data)
                elif channel:
                    self._deliver(channel, data)
                elif "room" in (message := json.loads(data)):
                    self._make_room(*message["room"])
                else:
                    on_message(message)
        except (asyncio.IncompleteReadError, OSError):
            return "its stream ended"
        except (ValueError, LookupError, TypeError):
            return "its stream was garbled"

    def _deliver(self, channel: int, data: bytes) -> None:
        stream = self._streams.get(channel)
        if not data:
            self.detach(channel)
        elif stream:
            if not stream.writer.is_closing():
                stream.writer.write(data)
            stream.owed += len(data)
            if stream.owed >= WINDOW // 4:  # so that a short call costs no message
                self._tasks.start(self._report_room(channel, stream.writer, stream.owed))
                stream.owed = 0

    async def _report_room(self, channel: int, writer: asyncio.StreamWriter, size: int) -> None:
        with contextlib.suppress(OSError):
            await writer.drain()
        self.send(room=[channel, size])

    def _make_room(self, channel: int, size: int) -> None:
        if stream := self._streams.get(channel):
            stream.room += size
            stream.has_room.set()

    async def until_silent(self) -> str:
        """Send heartbeats. Silence is counted in ticks, so our own stall blames nobody."""
        while self._quiet_ticks <= SILENT_TICKS:
            self.send()
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self._quiet_ticks += 1
        return "it stopped answering"


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, frozenset):
        return list(value)
    raise TypeError(f"cannot send a {type(value).__name__}")
