"""Carries connections from loopback ports in the sandbox to services on the host's side."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from .._errors import EndpointError
from .._model.endpoints import Tunnel
from .._model.evidence import EndpointUse, FailedConnection
from .._runtime.logs import logger
from .._runtime.tasks import Tasks
from .connection import Connection
from .errnos import os_error
from .exchange import Exchange
from .frames import MAX_DATA, ToGuest, ToHost, bad_frame
from .output import Pipe

_CONNECT_SECONDS = 30.0
# A server that is dying may close its connections a moment before its port.
_DYING_SECONDS = 0.1

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


@dataclass(eq=False)
class _Relay:
    tunnel: Tunnel
    is_connected: bool = False
    is_answered: bool = False


@dataclass(eq=False)
class _Watch:
    """What happens while one command runs, or while none does."""

    was_used: bool = False
    failures: dict[tuple[Tunnel, bool], FailedConnection] = field(default_factory=dict)
    # Those whose server closed a connection, and whether it may have been in mid-answer.
    hung_up: dict[Tunnel, bool] = field(default_factory=dict)


class Tunnels:
    def __init__(self, tunnels: Sequence[Tunnel], tasks: Tasks) -> None:
        self._tasks = tasks
        self._tunnels = tunnels
        self._guest: Connection | None = None
        self._unopened: list[int] = []
        self._opening = asyncio.Lock()
        self._relays: set[_Relay] = set()
        self._watches: set[_Watch] = set()
        # The next command takes this over, since a background process can tell nobody.
        self._unwatched = _Watch()
        self._warned: set[Tunnel] = set()

    def __bool__(self) -> bool:
        return bool(self._tunnels)

    @property
    def need_opening(self) -> bool:
        return bool(self._tunnels) and not (
            self._guest and self._guest.is_open and not self._unopened
        )

    async def open(self, guest: Connection) -> None:
        """Have `guest` listen, unless another still does. A failed port is tried again later."""
        async with self._opening:
            is_first = self._guest is None
            if not (self._guest and self._guest.is_open):
                self._guest, self._unopened = guest, list(range(len(self._tunnels)))
                guest.accept_tunnels(self._accept)
            for index in list(self._unopened):
                tunnel, exchange = self._tunnels[index], self._guest.begin()
                exchange.send(ToGuest.LISTEN, index, tunnel.inside_port)
                self._guest.flush()
                await exchange.wait_ended()
                last = exchange.last
                if last and last.type is ToHost.EXITED:
                    self._unopened.remove(index)
                elif last and last.type is ToHost.FAILED:
                    reason = os_error(last.numbers[1]).strerror
                    message = f"Cannot offer {tunnel.name} on port {tunnel.inside_port}: {reason}."
                    if is_first:
                        raise EndpointError(message, remedy="Keep that port free in the sandbox.")
                    self._warn(tunnel, message)

    @contextlib.contextmanager
    def watching(self) -> Iterator[Callable[[bool], Awaitable[EndpointUse]]]:
        """Around a command. What it gives is to be told whether the command failed."""
        watch, self._unwatched = self._unwatched, _Watch()
        watch.was_used = bool(self._relays)
        guest = self._guest
        stalled = guest.paused_seconds() if guest else 0.0

        async def what_happened(failed: bool) -> EndpointUse:
            if failed and watch.hung_up:
                await asyncio.sleep(_DYING_SECONDS)
            # A server that is still up may close what it likes.
            for tunnel in [each for each, is_early in watch.hung_up.items() if is_early or failed]:
                if streams := await self._connect(_Relay(tunnel), [watch]):
                    streams[1].close()
            paused = guest.paused_seconds() - stalled if guest and watch.was_used else 0.0
            return EndpointUse(list(watch.failures.values()), paused)

        self._watches.add(watch)
        try:
            yield what_happened
        finally:
            self._watches.discard(watch)

    def _warn(self, tunnel: Tunnel, message: str) -> None:
        if tunnel not in self._warned:
            self._warned.add(tunnel)
            logger.warning(message)

    def _accept(self, exchange: Exchange, index: int) -> None:
        if index >= len(self._tunnels):
            raise bad_frame("a connection to an endpoint that we never offered")
        exchange.sink = pipe = Pipe()
        relay = self._tasks.start(self._relay(self._tunnels[index], exchange, pipe))
        exchange.on_end.append(lambda _: relay.cancel())

    async def _connect(self, relay: _Relay, watches: list[_Watch] | None = None) -> _Streams | None:
        """A failure is noted in `watches`, or else in those that there are by then."""
        tunnel, crowd_at_first = relay.tunnel, self._crowd(relay)
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                streams = await asyncio.open_connection(tunnel.host, tunnel.port)
        except OSError as error:
            code = error.errno or 0  # a failed name lookup has a negative one
            reason = os.strerror(code) if code > 0 else str(error) or "timed out"
            others, unanswered = map(max, crowd_at_first, self._crowd(relay))
            failure = FailedConnection(
                problem=f"The outside endpoint {tunnel.name} ({tunnel.host}:{tunnel.port}) "
                f"cannot be reached: {reason}.",
                timed_out=isinstance(error, TimeoutError),
                others=others,
                others_unanswered=unanswered,
            )
            self._warn(tunnel, failure.problem)
            for watch in watches or self._watches or [self._unwatched]:
                watch.failures[tunnel, failure.timed_out] = failure
            return None
        relay.is_connected = True
        for key in ((tunnel, False), (tunnel, True)):
            self._unwatched.failures.pop(key, None)
            for watch in self._watches:
                if key in watch.failures:
                    watch.failures[key] = replace(watch.failures[key], has_recovered=True)
        return streams

    def _crowd(self, relay: _Relay) -> tuple[int, int]:
        """How many others there are to its endpoint, and how many of them wait in its queue."""
        others = [each for each in self._relays - {relay} if each.tunnel == relay.tunnel]
        return len(others), sum(each.is_connected and not each.is_answered for each in others)

    async def _relay(self, tunnel: Tunnel, exchange: Exchange, pipe: Pipe) -> None:
        relay = _Relay(tunnel)
        for watch in self._watches:
            watch.was_used = True
        self._relays.add(relay)
        try:
            if streams := await self._connect(relay):
                try:
                    with contextlib.suppress(OSError):
                        await self._pump(relay, exchange, pipe, *streams)
                finally:
                    streams[1].transport.abort()
        finally:
            self._relays.discard(relay)
            exchange.end()

    async def _pump(
        self,
        relay: _Relay,
        exchange: Exchange,
        pipe: Pipe,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """Copy both ways. Each direction ends by itself, so a half-close is passed on as one."""

        async def outward() -> None:
            # A server may answer and close without reading it all; its answer must still arrive.
            with contextlib.suppress(OSError):
                while data := await pipe.read():
                    writer.write(data)
                    await writer.drain()
                writer.write_eof()

        async with Tasks() as tasks:
            sending = tasks.start(outward())
            try:
                while data := await reader.read(MAX_DATA):
                    relay.is_answered = True
                    await exchange.write(data)
            except OSError:
                self._note_hang_up(relay, is_early=True)
                raise
            self._note_hang_up(relay, is_early=not (sending.done() and relay.is_answered))
            exchange.send(ToGuest.END_INPUT)
            await exchange.drain()
            await sending
        writer.close()
        await writer.wait_closed()

    def _note_hang_up(self, relay: _Relay, *, is_early: bool) -> None:
        # Between commands, its owner may have stopped a server that had done its work.
        is_early &= bool(self._watches) or not relay.is_answered
        for watch in self._watches or [self._unwatched]:
            watch.hung_up[relay.tunnel] = watch.hung_up.get(relay.tunnel, False) or is_early
