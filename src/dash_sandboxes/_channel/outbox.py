"""The sending half of a connection, which all its streams share."""

import asyncio
import contextlib
import socket
from collections.abc import Callable

from .._model.engine import Stream
from .frames import INPUT_WINDOW, escape

_BACKED_UP = 1 << 20


class Outbox:
    def __init__(self, stream: Stream, on_room: Callable[[], None]) -> None:
        """`on_room` is called when it is no longer backed up."""
        self.is_backed_up = False
        self.unread_input = 0  # sent on any stream, and still held by the guest
        self._loop = asyncio.get_running_loop()
        self._socket = stream.socket
        self._escaped = stream.escaped
        self._on_room = on_room
        self._unsent = bytearray()
        self._corked = False
        self._writing = False
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2 * INPUT_WINDOW)

    def cork(self) -> None:
        """What is sent before the next `flush` goes in one write."""
        self._corked = True

    def send(self, head: bytes, data: bytes | memoryview = b"") -> None:
        if self._escaped:
            head, data = escape(head + data), b""
        if self._corked or self._unsent:
            self._unsent += head
        else:
            sent = 0
            with contextlib.suppress(OSError):  # `flush` will meet it again
                sent = self._socket.sendmsg((head, data))
            self._unsent += head[sent:]
            data = data[max(sent - len(head), 0) :]
        self._unsent += data
        if self._unsent and not self._corked and not self._writing:
            self.flush()
        self.is_backed_up |= len(self._unsent) > _BACKED_UP

    def flush(self) -> None:
        self._corked = False
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            # The reader goes on: what the guest said before it went tells which calls had started.
            self._unsent.clear()
        if self._unsent and not self._writing:
            self._loop.add_writer(self._socket, self.flush)
        elif self._writing and not self._unsent:
            self._loop.remove_writer(self._socket)
        self._writing = bool(self._unsent)
        if self.is_backed_up and not self._unsent:
            self.is_backed_up = False
            self._on_room()

    def close(self) -> None:
        """Close the socket. Whatever is sent later is dropped."""
        self._loop.remove_writer(self._socket)
        self._writing = False
        self._unsent.clear()
        self._socket.close()
