"""Messages that may carry descriptors, between two processes of one machine."""

import asyncio
import collections
import contextlib
import json
import os
import socket
from collections.abc import Callable

from .link import Message

_LARGEST = 1 << 18


class Packets:
    """A `socket` among a call's arguments travels with it, and arrives as a number."""

    def __init__(self, stream: socket.socket) -> None:
        """`stream` keeps the bounds of each message."""
        self._stream, self._loop = stream, asyncio.get_running_loop()
        self._waiting = collections.deque[tuple[bytes, list[int]]]()
        stream.setblocking(False)

    def send(self, **message: object) -> None:
        descriptors = []

        def carried(passed: socket.socket) -> None:
            descriptors.append(os.dup(passed.fileno()))

        if self._stream.fileno() >= 0:
            text = json.dumps(message, default=carried, ensure_ascii=True)
            self._waiting.append((text.encode(), descriptors))
            self._flush()

    def _flush(self) -> None:
        self._loop.remove_writer(self._stream)
        while self._waiting:
            data, descriptors = self._waiting[0]
            try:
                socket.send_fds(self._stream, [data], descriptors)
            except BlockingIOError:
                self._loop.add_writer(self._stream, self._flush)
                return
            except OSError:  # a message is lost, so both ends must learn that the link is
                with contextlib.suppress(OSError):
                    self._stream.shutdown(socket.SHUT_RDWR)
            self._drop_first()

    def _drop_first(self) -> None:
        for descriptor in self._waiting.popleft()[1]:
            os.close(descriptor)

    async def receive(self, on_message: Callable[[Message], None]) -> None:
        """Until the link ends."""
        is_readable = asyncio.Event()
        self._loop.add_reader(self._stream, is_readable.set)
        try:
            while await is_readable.wait():
                is_readable.clear()
                with contextlib.suppress(BlockingIOError):
                    while True:
                        on_message(self._next())
        except (EOFError, OSError):
            return
        finally:
            self._loop.remove_reader(self._stream)
            self._loop.remove_writer(self._stream)
            self._stream.close()
            while self._waiting:
                self._drop_first()

    def _next(self) -> Message:
        data, descriptors, _, _ = socket.recv_fds(self._stream, _LARGEST, 1)
        if not data:
            raise EOFError
        message: Message = json.loads(data)
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
            message["arguments"]["socket"] = descriptor
        return message
