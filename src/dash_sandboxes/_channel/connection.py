"""One socket to one guest, shared by any number of calls and tunnels."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import weakref
from collections.abc import Callable
from typing import NamedTuple

from .._engines import Stream
from .._errors import EngineError, ProtocolError, SandboxError
from .._runtime.loop import background
from .exchange import Exchange, Sink, ignore_output
from .frames import (
    INPUT_WINDOW,
    MAX_TUNNELS,
    TUNNEL_BIT,
    Decoder,
    Frame,
    ToGuest,
    ToHost,
    bad_frame,
    encode,
    escape,
)

# Counted in ticks, not by the clock, so that a suspended or overloaded host blames no guest.
HEARTBEAT_SECONDS = 5.0
_SILENT_TICKS = 8
_BACKED_UP = 1 << 20

# Every connection reads on the one private loop, so they can share this.
_scratch = memoryview(bytearray(512 << 10))
_open: weakref.WeakSet[Connection] = weakref.WeakSet()


class Hello(NamedTuple):
    version: int
    pid: int
    uid: int
    gid: int
    boot: int


class Connection:
    def __init__(self, stream: Stream, is_paused: Callable[[], bool]) -> None:
        self.is_paused = is_paused  # by us, so that its silence means nothing
        self.loop = asyncio.get_running_loop()
        self.direct = stream.direct
        self.hello: Hello | None = None
        self.greeted = asyncio.Event()  # also set if it ends first
        self.is_open = True
        self.went_silent = False
        self.fault: EngineError | None = None
        self.lost_groups: list[int] = []
        self.untaken = 0
        self.is_backed_up = False
        self.on_accept: Callable[[Exchange, int], None] | None = None
        self.on_loss: Callable[[], None] | None = None
        self._stream = stream
        self._socket = stream.socket
        self._decoder = Decoder()
        self._outgoing = bytearray()
        self._corked = False
        self._writing = False
        self._calls: dict[int, Exchange] = {}
        self._tunnels: dict[int, Exchange] = {}
        self._last_stream = 0
        self._retired = False
        self._quiet_ticks = 0
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * INPUT_WINDOW)
        self.loop.add_reader(self._socket, self._read)
        self._heartbeat = self.loop.call_later(HEARTBEAT_SECONDS, self._tick)
        _open.add(self)

    def begin(self, sink: Sink = ignore_output) -> Exchange:
        """A new call. What is sent before `flush` goes in one write."""
        self._last_stream = self._last_stream % (TUNNEL_BIT - 1) + 1
        exchange = self._calls[self._last_stream] = Exchange(self, self._last_stream, sink)
        self._corked = True
        if not self.is_open:
            exchange.end(None)
        return exchange

    def forget(self, exchange: Exchange) -> None:
        if self._tunnels.pop(exchange.stream, None):
            self.send(encode(ToGuest.CLOSE, exchange.stream))
        self._calls.pop(exchange.stream, None)
        if self._retired:
            self.retire()

    def retire(self) -> None:
        """Close when the calls in flight have ended, unless this guest serves the tunnels."""
        self._retired = True
        if not self._calls and not self.on_accept:
            self.close()

    def send(self, head: bytes, data: bytes | memoryview = b"") -> None:
        if not self.is_open:
            return
        if self._stream.escaped:
            head, data = escape(head + data), b""
        if self._corked or self._outgoing:
            self._outgoing += head
        else:
            sent = 0
            with contextlib.suppress(OSError):  # `flush` will meet it again
                sent = self._socket.sendmsg((head, data))
            self._outgoing += head[sent:]
            data = data[max(sent - len(head), 0) :]
        self._outgoing += data
        if self._outgoing and not self._corked and not self._writing:
            self.flush()
        self.is_backed_up |= len(self._outgoing) > _BACKED_UP

    def flush(self) -> None:
        self._corked = False
        if not self.is_open:
            return
        try:
            del self._outgoing[: self._socket.send(self._outgoing)]
        except BlockingIOError:
            pass
        except OSError:
            # Keep reading: what the guest said before it went tells which calls had started.
            self._outgoing.clear()
        if self._outgoing and not self._writing:
            self.loop.add_writer(self._socket, self.flush)
        elif self._writing and not self._outgoing:
            self.loop.remove_writer(self._socket)
        self._writing = bool(self._outgoing)
        if self.is_backed_up and not self._outgoing:
            self.is_backed_up = False
            for exchange in (*self._calls.values(), *self._tunnels.values()):
                exchange.wake()

    def close(self, *, silent: bool = False) -> None:
        if not self.is_open:
            return
        self.is_open, self.went_silent = False, silent
        self._heartbeat.cancel()
        self.loop.remove_reader(self._socket)
        self.loop.remove_writer(self._socket)
        self._socket.close()
        self._outgoing.clear()
        self._finishing = background(self._finish())
        self.lost_groups = [call.pid for call in self._calls.values() if call.pid]
        for exchange in (*self._calls.values(), *self._tunnels.values()):
            exchange.end(None)
        self.greeted.set()

    @property
    def is_finished(self) -> bool:
        return not self.is_open and self._finishing.done() and not self.fault

    async def complaint(self) -> str | SandboxError:
        """After `close`: wait for the engine's client to end, and give what it had to say."""
        return await asyncio.shield(self._finishing)

    async def _finish(self) -> str | SandboxError:
        try:
            return await self._stream.finish()
        except SandboxError as error:
            return error

    def _read(self) -> None:
        try:
            size = self._socket.recv_into(_scratch)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        self._quiet_ticks = 0
        try:
            for frame in self._decoder.feed(_scratch[:size]):
                if self.is_open:
                    self._dispatch(frame)
        except ProtocolError as error:
            self.fault = error
        except Exception as error:  # such as MemoryError: frames of any call may be lost with it
            self.fault = EngineError(f"The host could not take the sandbox's output: {error!r}")
        if self.is_open and (self.fault or not size):
            self.close()
            if self.on_loss:
                self.on_loss()

    def _dispatch(self, frame: Frame) -> None:
        if exchange := self._calls.get(frame.stream) or self._tunnels.get(frame.stream):
            exchange.receive(frame)
        elif (frame.type is ToHost.HELLO) != (self.hello is None):
            raise bad_frame(f"a {frame.type.name} frame out of turn")
        elif frame.type is ToHost.HELLO:
            self.hello = Hello(*frame.numbers)
            self.greeted.set()
        elif frame.type is ToHost.ACCEPTED and frame.stream & TUNNEL_BIT and self.on_accept:
            if len(self._tunnels) >= MAX_TUNNELS:
                raise bad_frame("too many connections")
            tunnel = self._tunnels[frame.stream] = Exchange(self, frame.stream, ignore_output)
            self.on_accept(tunnel, frame.numbers[0])
        # A tunnel's frames may have crossed our CLOSE on the way.
        elif frame.type is not ToHost.PONG and not frame.stream & TUNNEL_BIT:
            raise bad_frame(f"a {frame.type.name} frame for no call")

    def _tick(self) -> None:
        self._heartbeat = self.loop.call_later(HEARTBEAT_SECONDS, self._tick)
        self._quiet_ticks = self._quiet_ticks + 1 if self._calls and not self.is_paused() else 0
        if self._quiet_ticks > _SILENT_TICKS:
            self.close(silent=True)
        elif self._quiet_ticks > 1:
            self.send(encode(ToGuest.PING, 0))


def _drop_after_fork() -> None:
    """A child that kept these sockets would hide the parent's death from the guests."""
    for connection in list(_open):
        connection.is_open = False
        connection._socket.close()


os.register_at_fork(after_in_child=_drop_after_fork)
