"""Carries connections from loopback ports on the host to ports in the sandbox."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import Awaitable, Callable

from .._egress.lines import SocketLine, join
from .._errors import SandboxError, host_errors
from .._runtime.logs import warn_once
from .._runtime.spawning import keep_from_children
from .._runtime.tasks import Tasks
from .calls import outcome_of
from .connection import Connection
from .exchange import Exchange
from .frames import Frame, ToGuest, ToHost
from .output import Pipe

# Further clients wait in the backlog. Each connection may hold a window of output on the host.
_AT_ONCE = 512
_BACKLOG = 4096
_RETRY_SECONDS = 0.1
_MORE_FILES = "Raise `ulimit -n`, or keep fewer connections open."


class Forwards:
    def __init__(self, get_guest: Callable[[], Awaitable[Connection]], tasks: Tasks) -> None:
        """Each connection asks for a guest anew, so a port outlives any one of them."""
        self._get_guest = get_guest
        self._tasks = tasks
        self._host_ports: dict[int, int] = {}
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._in_line, self._first_in_line = 0, asyncio.Lock()

    def open(self, port: int) -> int:
        """The host's port that leads to this one, until `tasks` is closed."""
        if port not in self._host_ports:
            with host_errors(f"open a port on the host for port {port}", _MORE_FILES):
                listener = socket.create_server(("127.0.0.1", 0), backlog=_BACKLOG)
            listener.setblocking(False)
            self._host_ports[port] = listener.getsockname()[1]
            _close_with(self._tasks.start(self._accept(listener, port)), listener)
        return self._host_ports[port]

    async def _accept(self, listener: socket.socket, port: int) -> None:
        while True:
            async with self._places:  # only to wait for one: an idle port must hold none
                pass
            try:
                accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                warn_once(f"A forwarded connection has to wait: {error.strerror}. {_MORE_FILES}")
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                _close_with(self._tasks.start(self._carry(accepted, port)), accepted)
                await asyncio.sleep(0)

    async def _carry(self, accepted: socket.socket, port: int) -> None:
        with contextlib.suppress(OSError):
            client = _Client(accepted)
            try:
                async with self._places:
                    client.inside = await self._connect(port)
                    await join(client, client.inside)
            except SandboxError as error:  # the client can be told no reason
                warn_once(f"A connection to the sandbox's port {port} was reset: {error}")
            finally:
                client.close(reset=True)

    async def _connect(self, port: int) -> "_Inside":
        """While the guest is short of descriptors, connections take them in order."""
        if not self._in_line and (inside := await self._try_to_connect(port)):
            return inside
        self._in_line += 1
        try:
            async with self._first_in_line:
                while not (inside := await self._try_to_connect(port)):
                    await asyncio.sleep(_RETRY_SECONDS)
                return inside
        finally:
            self._in_line -= 1

    async def _try_to_connect(self, port: int) -> "_Inside | None":
        """None if the guest has no descriptor to spare. None of the client's bytes are sent yet."""
        for _ in range(2):  # the first guest may have been killed a moment ago
            inside = _Inside(await self._get_guest(), port)
            await inside.exchange.wait_started()
            if inside.exchange.has_started:
                return inside
            if last := inside.exchange.last:
                if outcome_of(last).errno == errno.EMFILE:
                    return None
                break
        raise ConnectionRefusedError


class _Inside:
    """A `Line` to a port in the sandbox."""

    def __init__(self, guest: Connection, port: int) -> None:
        self._pipe, self._is_whole = Pipe(), False
        self.exchange = guest.connect(port, self._take)
        self.exchange.on_end.append(lambda _: self._pipe.end())

    async def receive(self) -> bytes:
        data = await self._pipe.read()
        if not (data or self._is_whole):
            raise ConnectionResetError
        return data

    async def send(self, data: bytes) -> None:
        await self.exchange.write(data)
        await self.exchange.drain()  # closing drops what the guest still holds
        if self.exchange.has_ended:
            raise BrokenPipeError

    def end(self) -> None:
        self.exchange.send(ToGuest.END_INPUT)

    def close(self, *, reset: bool = False) -> None:
        """The guest resets it unless `end` came first."""
        self.exchange.end()

    def _take(self, exchange: Exchange, frame: Frame) -> None:
        self._is_whole |= frame.type is ToHost.END_OUTPUT
        self._pipe(exchange, frame)


class _Client(SocketLine):
    inside: _Inside

    async def send(self, data: bytes) -> None:
        try:
            await super().send(data)
        except OSError:
            # A server that cannot write may never read again, and we would wait for it for ever.
            self.inside.close()
            raise


def _close_with(task: asyncio.Task[None], owned: socket.socket) -> None:
    """Even if the task is cancelled before its first step."""
    keep_from_children(owned)  # or one would hold the port open, and hide each reset
    task.add_done_callback(lambda _: owned.close())
