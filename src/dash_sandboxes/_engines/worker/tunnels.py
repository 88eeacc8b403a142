"""Connections that a gateway has the far end of a link make for it.

Each has a channel, whose frames begin with a letter that says what they are. A frame of data is
acknowledged when it is read, and only a few may be on their way, so a slow reader holds up nothing.
"""

import asyncio
import itertools
import json
from collections.abc import Awaitable, Callable
from typing import Any

from ..._egress.dialing import Dialed, why_down
from ..._egress.lines import join
from ..._egress.refusal import Refused
from ..._errors import EngineError
from ..._runtime.tasks import Tasks
from .link import FIRST_TUNNEL, Link

_OPEN, _DATA, _READ, _END, _CLOSE, _RESET = b"O", b"D", b"A", b"E", b"C", b"R"
# For one sample. It bounds what can wait in the memory of its job.
MOST_TUNNELS = 128
_WINDOW = 8
_FRAME = 64 << 10


class _Tunnel:
    """A `Line`."""

    def __init__(self, write: Callable[[bytes], None], forget: Callable[[], object]) -> None:
        self._write, self._forget = write, forget
        self._arrived = asyncio.Queue[bytes]()
        self._room = asyncio.Semaphore(_WINDOW)
        self._is_closed = self._is_closed_there = False

    def say(self, opening: object) -> None:
        """What is asked for, or how that went."""
        self._write(_OPEN + json.dumps(opening).encode())

    def take(self, frame: bytes) -> None:
        if frame == _READ:
            self._room.release()
            return
        self._arrived.put_nowait(frame)
        if frame in (_CLOSE, _RESET):
            self._is_closed_there = True
            self._room.release()

    async def receive(self) -> bytes:
        frame = await self._arrived.get()
        if frame == _RESET:
            raise ConnectionResetError
        if frame.startswith(_DATA):
            self._write(_READ)
        return frame[1:]

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _FRAME):
            if not self._is_closed_there:
                await self._room.acquire()
            if self._is_closed_there:
                raise BrokenPipeError
            self._write(_DATA + data[start : start + _FRAME])

    def end(self) -> None:
        self._write(_END)

    def close(self, *, reset: bool = False) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._write(_RESET if reset else _CLOSE)
            self._forget()


class Tunnels:
    """One end of them all. The end that has a `dial` makes the connections."""

    def __init__(self, link: Link, dial: Callable[[str, int], Awaitable[Dialed]] | None) -> None:
        self._link, self._dial = link, dial
        self._open: dict[int, _Tunnel] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._channels = itertools.count()
        self._tasks = Tasks()
        link.on_tunnel = self._take

    def __len__(self) -> int:
        return len(self._open)

    def _add(self, channel: int) -> _Tunnel:
        tunnel = self._open[channel] = _Tunnel(
            lambda frame: self._link.write(channel, frame), lambda: self._open.pop(channel)
        )
        return tunnel

    def _take(self, channel: int, frame: bytes) -> None:
        if frame == _RESET and channel in self._serving:  # it may be waiting on the host
            self._serving[channel].cancel()
        elif channel in self._open:
            self._open[channel].take(frame)
        elif frame.startswith(_OPEN) and self._dial:
            tunnel = self._add(channel)
            work = self._serve(tunnel, self._dial, *json.loads(frame[1:]))
            self._serving[channel] = self._tasks.start(work)
            self._serving[channel].add_done_callback(lambda _: self._served(channel, tunnel))

    def _served(self, channel: int, tunnel: _Tunnel) -> None:
        del self._serving[channel]
        tunnel.close(reset=True)

    async def _serve(
        self, tunnel: _Tunnel, dial: Callable[[str, int], Awaitable[Dialed]], host: str, port: int
    ) -> None:
        try:
            dialed = await dial(host, port)
        except Refused:
            tunnel.say({"refused": True})
        except EngineError as error:
            tunnel.say({"fault": error.problem})
        except OSError as error:
            tunnel.say({"down": why_down(error)})
        else:
            tunnel.say({"address": dialed.address, "proxy_headers": dialed.proxy_headers})
            await join(tunnel, dialed.line)

    async def dial(self, host: str, port: int, _: object = None) -> Dialed:
        """As `Dialer.dial`. The far end knows the list."""
        tunnel = self._add(FIRST_TUNNEL + next(self._channels) % FIRST_TUNNEL)
        try:
            tunnel.say([host, port])
            answer: dict[str, Any] = json.loads(await tunnel.receive())
            if "refused" in answer:
                raise Refused
            if "fault" in answer:
                raise EngineError(answer["fault"])
            if "down" in answer:
                raise OSError(answer["down"])
            return Dialed(tunnel, **answer)
        except BaseException:
            tunnel.close(reset=True)
            raise

    async def close(self) -> None:
        self._dial = None
        await self._tasks.close()
