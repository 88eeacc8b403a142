"""Messages and guests' streams, both ways, over one byte stream, such as srun gives us.

A frame is a channel's number, a size and that many bytes. Channel 0 carries JSON messages. On any
other, an empty frame ends the stream. The link has no flow control for each channel: the guest's
protocol has its own, which bounds what can pile up for a reader that has stopped. Channels
from `FIRST_TUNNEL` on belong to `tunnels`, which has its own too.
"""

import asyncio
import contextlib
import dataclasses
import json
import socket
import struct
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from ..._runtime.tasks import Tasks

# A site's task prolog may print before the node program does.
GREETING = b"\0dash-sandboxes node 1\0"
HEARTBEAT_SECONDS = 10.0
SILENT_TICKS = 4
FIRST_TUNNEL = 1 << 31

_HEADER = struct.Struct("<II")
_CHUNK = 256 << 10
_MAX_FRAME = 32 << 20
_MAX_BACKLOG = 256 << 20

Message = dict[str, Any]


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
        self._streams: dict[int, asyncio.StreamWriter] = {}
        self._quiet_ticks = 0
        self.on_tunnel: Callable[[int, bytes], None] | None = None

    def send(self, **message: object) -> None:
        self.write(0, json.dumps(message, default=_plain).encode())

    def write(self, channel: int, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(_HEADER.pack(channel, len(data)) + data)

    async def attach(self, channel: int, stream: socket.socket) -> None:
        """Carry `stream` as `channel` until either side ends it."""
        reader, writer = await asyncio.open_connection(sock=stream, limit=_CHUNK)
        self._streams[channel] = writer
        self._tasks.start(self._relay(channel, reader))

    def detach(self, channel: int) -> None:
        if writer := self._streams.pop(channel, None):
            writer.close()

    def drop_streams(self) -> None:
        while self._streams:
            self._streams.popitem()[1].transport.abort()

    async def _relay(self, channel: int, reader: asyncio.StreamReader) -> None:
        data = b"more"
        while data:
            data = b""
            with contextlib.suppress(OSError):
                await self._writer.drain()
                data = await reader.read(_CHUNK)
            if self._may_relay:
                await self._may_relay()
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
                else:
                    on_message(json.loads(data))
        except (asyncio.IncompleteReadError, OSError):
            return "its stream ended"
        except (ValueError, LookupError, TypeError):
            return "its stream was garbled"

    def _deliver(self, channel: int, data: bytes) -> None:
        writer = self._streams.get(channel)
        if not data:
            self.detach(channel)
        elif writer and not writer.is_closing():
            writer.write(data)
            if writer.transport.get_write_buffer_size() > _MAX_BACKLOG:
                writer.transport.abort()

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
