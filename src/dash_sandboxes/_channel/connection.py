"""One socket to one guest, shared by any number of calls and tunnels."""

import asyncio
import enum
import os
import signal
import weakref
from collections.abc import Callable
from typing import NamedTuple, Protocol, Self

from .._errors import EngineError, SandboxError, ended_by_host
from .._model.engine import Stream
from .._model.evidence import Amount, Room
from .._runtime.tasks import Tasks
from .exchange import Exchange, Sink, ignore_output
from .frames import (
    FORWARD_BIT,
    MAX_TUNNELS,
    TUNNEL_BIT,
    Decoder,
    Frame,
    ToGuest,
    ToHost,
    bad_frame,
    encode,
    is_forwarded,
)
from .outbox import Outbox

# Counted in ticks, not by the clock, so that a suspended or overloaded host blames no guest.
HEARTBEAT_SECONDS = 1.0
_SILENT_TICKS = 45
_TICKS_TO_ASK_WHY = (3, 6, 12, 24)
_STALL_SECONDS = 0.5
_PAUSE_SECONDS = 5.0
_PROD_SECONDS = 0.02
_PING = encode(ToGuest.PING, 0)

# Every connection reads on the one private loop, so they can share this.
_scratch = memoryview(bytearray(512 << 10))
_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class Hello(NamedTuple):
    version: int
    pid: int
    uid: int
    gid: int
    boot: int


class _State(enum.Enum):
    OPEN = enum.auto()
    RETIRED = enum.auto()  # open until its calls and forwarded connections have ended
    CLOSED = enum.auto()
    SILENT = enum.auto()  # closed by us, because the guest stopped answering


_OPEN_STATES = (_State.OPEN, _State.RETIRED)


class Owner(Protocol):
    def is_paused(self) -> bool:
        """By us, so that its silence means nothing."""

    def held_seconds(self) -> float:
        """How long we have kept the container paused, in all."""

    def on_loss(self, guest: "Connection") -> None: ...

    def on_silence(self, guest: "Connection") -> None: ...


class Connection:
    """Its public fields are for reading."""

    def __init__(self, stream: Stream, *, owner: Owner) -> None:
        self.owner = owner
        self.direct = stream.direct
        self.hello: Hello | None = None
        self.refusal: int | None = None  # why it could not become its user
        self.room: Room | None = None
        # A fault ends the session. A verdict is only for the calls that were in flight.
        self.fault: EngineError | None = None
        self.verdict: SandboxError | None = None
        self._state = _State.OPEN
        self._stream = stream
        self._on_accept: Callable[[Exchange, int], None] | None = None
        self._loop = asyncio.get_running_loop()
        self._decoder = Decoder()
        self._outbox = Outbox(stream, self._wake_writers)
        self._calls: dict[int, Exchange] = {}
        self._tunnels: dict[int, Exchange] = {}
        self._forwarded: dict[int, Exchange] = {}
        self._last_stream = self._last_forwarded = 0
        self._quiet_ticks = 0
        self._stalled = self._paused = 0.0
        self._lost_groups: list[int] = []
        self._greeted = asyncio.Event()
        self._finishing = Tasks()
        self._engine_error: str | SandboxError = ""
        stream.socket.setblocking(False)
        self._loop.add_reader(stream.socket, self._read)
        self._heartbeat = self._loop.call_later(HEARTBEAT_SECONDS, self._tick)
        _connections.add(self)

    @property
    def is_open(self) -> bool:
        return self._state in _OPEN_STATES

    @property
    def went_silent(self) -> bool:
        return self._state is _State.SILENT

    @property
    def is_finished(self) -> bool:
        return not (self.is_open or self._finishing or self.fault)

    def stalled_seconds(self) -> float:
        """How long our loop has stood still in all, as when this process was stopped."""
        if self.is_open and self._loop.time() > self._heartbeat.when() + _STALL_SECONDS:
            self._tick()
        return self._stalled

    def paused_seconds(self) -> float:
        """The part of that which came in stretches too long for load to explain."""
        self.stalled_seconds()
        return self._paused

    def uncounted_seconds(self) -> float:
        """The time in which this process stood still, or had paused the container."""
        return self.stalled_seconds() + self.owner.held_seconds()

    async def wait_greeted(self) -> None:
        """Also returns if it closes first."""
        await self._greeted.wait()

    def begin(self, sink: Sink = ignore_output) -> Exchange:
        """A new call. What is sent before `flush` goes in one write."""
        self._last_stream = self._last_stream % (TUNNEL_BIT - 1) + 1
        exchange = self._add(self._last_stream, sink)
        self._outbox.cork()
        if not self.is_open:
            exchange.end()
        return exchange

    def connect(self, port: int, sink: Sink) -> Exchange:
        """A new connection to a port on the sandbox's loopback."""
        self._last_forwarded = (self._last_forwarded + 1) % FORWARD_BIT
        exchange = self._add(TUNNEL_BIT | FORWARD_BIT | self._last_forwarded, sink)
        exchange.send(ToGuest.CONNECT, port)
        if not self.is_open:
            exchange.end()
        return exchange

    def flush(self) -> None:
        self._outbox.flush()

    def prod(self, exchange: Exchange) -> None:
        """Ping until this call ends. A command may keep stopping the guest; each ping wakes it."""
        if not exchange.has_ended:
            self._outbox.send(_PING)
            self._loop.call_later(_PROD_SECONDS, self.prod, exchange)

    def announce_pause(self) -> None:
        self._outbox.send(encode(ToGuest.PAUSING, 0))

    def accept_tunnels(self, on_accept: Callable[[Exchange, int], None]) -> None:
        """`on_accept` gets each connection to a port that it listens on, and that port's index."""
        self._on_accept = on_accept

    def retire(self) -> None:
        """Close when all that is in flight has ended, unless this guest serves the tunnels."""
        if self.is_open:
            self._state = _State.RETIRED
            if not (self._calls or self._forwarded or self._on_accept):
                self.close()

    def close(self, *, silent: bool = False, verdict: SandboxError | None = None) -> None:
        if not self.is_open:
            return
        self.verdict = verdict
        self._state = _State.SILENT if silent else _State.CLOSED
        self._heartbeat.cancel()
        self._loop.remove_reader(self._stream.socket)
        self._outbox.close()
        self._finishing.start(self._finish())
        self._lost_groups = [call.pid for call in self._calls.values() if call.pid]
        for exchange in self._exchanges():
            exchange.end()
        self._greeted.set()

    async def wait_closed(self) -> str | SandboxError:
        """Wait for the engine's client to end, and give what it said was wrong, or ""."""
        await self._finishing.join()
        return self._engine_error

    def leftovers(self, successor: Self) -> list[int]:
        """As arguments for kill(2). After a restart of the container they would be others' pids."""
        if not (self.hello and successor.hello) or self.hello.boot != successor.hello.boot:
            return []
        itself = [self.hello.pid] if self.went_silent else []
        return [-group for group in self._lost_groups] + itself

    async def _finish(self) -> None:
        try:
            self._engine_error = await self._stream.finish()
        except SandboxError as error:
            self._engine_error = error

    def _exchanges(self) -> list[Exchange]:
        return [*self._calls.values(), *self._tunnels.values(), *self._forwarded.values()]

    def _table_of(self, stream: int) -> dict[int, Exchange]:
        if not stream & TUNNEL_BIT:
            return self._calls
        return self._forwarded if is_forwarded(stream) else self._tunnels

    def _add(self, stream: int, sink: Sink) -> Exchange:
        exchange = Exchange(self._outbox, stream, sink, self.uncounted_seconds)
        self._table_of(stream)[stream] = exchange
        exchange.on_end.append(self._forget)
        return exchange

    def _forget(self, exchange: Exchange) -> None:
        self._table_of(exchange.stream).pop(exchange.stream, None)
        if exchange.stream & TUNNEL_BIT:
            self._outbox.send(encode(ToGuest.CLOSE, exchange.stream))
        if self._state is _State.RETIRED:
            self.retire()

    def _wake_writers(self) -> None:
        for exchange in self._exchanges():
            exchange.wake()

    def _read(self) -> None:
        try:
            size = self._stream.socket.recv_into(_scratch)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        self._quiet_ticks = 0
        try:
            for frame in self._decoder.feed(_scratch[:size]):
                self._dispatch(frame)
        except EngineError as error:
            self.fault = error
        except Exception as error:  # such as MemoryError: frames of any call may be lost with it
            self.fault = EngineError(f"The host could not take the sandbox's output: {error!r}")
        if (self.fault or not size) and self.is_open:
            self.close()
            if self.hello:
                self.owner.on_loss(self)

    def _dispatch(self, frame: Frame) -> None:
        if exchange := self._table_of(frame.stream).get(frame.stream):
            exchange.receive(frame)
        elif not self.is_open:
            return
        elif frame.type is ToHost.REFUSED and not self.hello:
            (self.refusal,) = frame.numbers
            self.close()
        elif (frame.type is ToHost.HELLO) != (self.hello is None):
            raise bad_frame(f"a {frame.type.name} frame out of turn")
        elif frame.type is ToHost.HELLO:
            self.hello = Hello(*frame.numbers)
            self._greeted.set()
        elif frame.type is ToHost.ROOM:
            self.room = Room(Amount(*frame.numbers[::2]), Amount(*frame.numbers[1::2]))
        elif frame.type is ToHost.SIGNALLED:
            name = signal.Signals(frame.numbers[0]).name
            raise ended_by_host(f"Something on the host sent {name} to the sandbox's processes.")
        elif frame.type is ToHost.ACCEPTED and is_forwarded(frame.stream):
            raise bad_frame("a connection under one of our own numbers")
        elif frame.type is ToHost.ACCEPTED and frame.stream & TUNNEL_BIT and self._on_accept:
            if len(self._tunnels) >= MAX_TUNNELS:
                raise bad_frame("too many connections")
            self._on_accept(self._add(frame.stream, ignore_output), frame.numbers[0])
        # A tunnel's frames may have crossed our CLOSE on the way.
        elif frame.type is not ToHost.PONG and not frame.stream & TUNNEL_BIT:
            raise bad_frame(f"a {frame.type.name} frame for no call")

    def _tick(self) -> None:
        if (late := self._loop.time() - self._heartbeat.when()) > _STALL_SECONDS:
            self._stalled += late + HEARTBEAT_SECONDS  # it may have begun just after the last tick
            self._paused += late if late > _PAUSE_SECONDS else 0
        self._heartbeat.cancel()
        self._heartbeat = self._loop.call_later(HEARTBEAT_SECONDS, self._tick)
        is_waiting = self._calls and not self.owner.is_paused()
        self._quiet_ticks = self._quiet_ticks + 1 if is_waiting else 0
        if self._quiet_ticks > _SILENT_TICKS:
            self.close(silent=True)
        elif self._quiet_ticks > 1:
            self._outbox.send(_PING)
            if self._quiet_ticks in _TICKS_TO_ASK_WHY:
                self.owner.on_silence(self)


def _drop_after_fork() -> None:
    """A child that kept these sockets would hide the parent's death from the guests."""
    for connection in list(_connections):
        connection._state, connection._finishing = _State.CLOSED, Tasks()
        connection._stream.socket.close()


os.register_at_fork(after_in_child=_drop_after_fork)
