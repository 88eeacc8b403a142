"""Two-way byte streams, and the copying between them."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

from .._runtime.tasks import Tasks

CHUNK = 256 << 10
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Line(Protocol):
    """Its methods raise `OSError` once it is broken."""

    async def receive(self) -> bytes:
        """Empty at the end."""

    async def send(self, data: bytes) -> None: ...

    def end(self) -> None:
        """Send no more. The other way stays open."""

    def close(self, *, reset: bool = False) -> None:
        """Repeatable. A reset tells the other side that what it got may not be all."""


class SocketLine:
    def __init__(self, connected: socket.socket) -> None:
        self._socket, self._loop = connected, asyncio.get_running_loop()
        connected.setblocking(False)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    async def receive(self) -> bytes:
        data = await self._loop.sock_recv(self._socket, CHUNK)
        await asyncio.sleep(0)  # a socket that always has more would keep the loop to itself
        return data

    async def send(self, data: bytes) -> None:
        await self._loop.sock_sendall(self._socket, data)

    def end(self) -> None:
        with contextlib.suppress(OSError):  # the next read tells of it, after what has arrived
            self._socket.shutdown(socket.SHUT_WR)

    def close(self, *, reset: bool = False) -> None:
        if reset:
            with contextlib.suppress(OSError):
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        self._socket.close()


async def connect(unconnected: socket.socket, address: tuple[Any, ...]) -> SocketLine:
    try:
        unconnected.setblocking(False)
        await asyncio.get_running_loop().sock_connect(unconnected, address)
        return SocketLine(unconnected)
    except BaseException:
        unconnected.close()
        raise


async def copy(source: Line, sink: Line, count: Callable[[int], None] | None = None) -> None:
    while data := await source.receive():
        if not await pass_on(data, sink):
            return
        if count:
            count(len(data))
    sink.end()


async def pass_on(data: bytes, sink: Line) -> bool:
    """A server may answer and close before it has read all, and that answer must get through."""
    try:
        await sink.send(data)
    except OSError:
        return False
    return True


async def both_ways(*copies: Coroutine[Any, Any, None]) -> None:
    """Until both have ended, or one fails."""
    async with Tasks() as tasks:
        await asyncio.gather(*map(tasks.start, copies))


async def join(one: Line, other: Line) -> None:
    """Copy between them to the end, and close them."""
    is_whole = False
    try:
        with contextlib.suppress(OSError):
            await both_ways(copy(one, other), copy(other, one))
            is_whole = True
    finally:
        one.close(reset=not is_whole)
        other.close(reset=not is_whole)
