"""Carries connections from loopback ports in the sandbox to services on the host's side."""

import asyncio
import contextlib
import os
from collections.abc import Sequence

from .._errors import EndpointError
from .._model.endpoints import Tunnel
from .._runtime.logs import logger
from .._runtime.tasks import Tasks
from .connection import Connection
from .errnos import os_error
from .exchange import Exchange
from .frames import MAX_DATA, ToGuest, ToHost, bad_frame
from .output import Pipe

_CONNECT_SECONDS = 30.0


class Tunnels:
    def __init__(self, tunnels: Sequence[Tunnel], tasks: Tasks) -> None:
        self._tasks = tasks
        self._tunnels = tunnels
        self._guest: Connection | None = None
        self._unopened: list[int] = []
        self._opening = asyncio.Lock()
        self._down: dict[Tunnel, str] = {}
        self._warned: set[Tunnel] = set()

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

    def raise_if_down(self) -> None:
        """A command that could not reach a host service must not pass for the model's failure."""
        if self._down:
            messages, self._down = " ".join(self._down.values()), {}
            raise EndpointError(messages, remedy="Start that service, or correct its URL.")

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

    async def _relay(self, tunnel: Tunnel, exchange: Exchange, pipe: Pipe) -> None:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                reader, writer = await asyncio.open_connection(tunnel.host, tunnel.port)
        except OSError as error:
            code = error.errno or 0  # a failed name lookup has a negative one
            reason = os.strerror(code) if code > 0 else str(error) or "timed out"
            self._down[tunnel] = (
                f"The outside endpoint {tunnel.name} ({tunnel.host}:{tunnel.port}) "
                f"cannot be reached: {reason}."
            )
            self._warn(tunnel, self._down[tunnel])
            exchange.end()
            return
        self._down.pop(tunnel, None)
        try:
            with contextlib.suppress(OSError):
                await _pump(exchange, pipe, reader, writer)
                writer.close()
                await writer.wait_closed()
        finally:
            writer.transport.abort()
            exchange.end()


async def _pump(
    exchange: Exchange, pipe: Pipe, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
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
        while data := await reader.read(MAX_DATA):
            await exchange.write(data)
        exchange.send(ToGuest.END_INPUT)
        await exchange.drain()
        await sending
