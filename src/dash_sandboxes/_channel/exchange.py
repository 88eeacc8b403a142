"""One stream of a connection: a call or a tunnelled socket, with its credit each way."""

import asyncio
from collections.abc import Callable

from .frames import (
    INPUT_WINDOW,
    LAST_OUTPUT,
    MAX_DATA,
    OUTPUT_WINDOW,
    TUNNEL_BIT,
    Frame,
    ToGuest,
    ToHost,
    bad_frame,
    encode,
    is_forwarded,
)
from .outbox import Outbox

# Takes STDOUT, STDERR and END_OUTPUT frames, copies what it keeps, and calls `grant` for more.
Sink = Callable[["Exchange", Frame], None]

# A guest holds input that its command has not read. All streams share this much, to keep it small,
# and each may always have a little, so that one idle reader cannot starve the rest.
_SHARED_INPUT = 320 << 10
_OWN_INPUT = 4 << 10
_CANCEL_GRACE_MS = 1000


def ignore_output(exchange: "Exchange", frame: Frame) -> None:
    exchange.grant(len(frame.data))


class Exchange:
    def __init__(
        self, outbox: Outbox, stream: int, sink: Sink, uncounted_seconds: Callable[[], float]
    ) -> None:
        self.stream = stream
        self.sink = sink
        self.uncounted_seconds = uncounted_seconds
        self.pid: int | None = None
        self.has_started = False  # it has a pid, or has connected
        self.has_ended = False
        self.last: Frame | None = None  # EXITED, FAILED or STALE, unless the connection ended first
        self.lost_output = False  # the host had no memory for it
        self.on_end: list[Callable[[Exchange], object]] = []
        self._outbox = outbox
        self._unread_input = 0
        self._credit = OUTPUT_WINDOW
        self._to_grant = 0
        self._changed = asyncio.Event()
        self._ended = asyncio.Event()

    def send(self, kind: ToGuest, *numbers: int, data: bytes | memoryview = b"") -> None:
        if not self.has_ended:
            self._outbox.send(encode(kind, self.stream, *numbers, data_size=len(data)), data)

    def offer(self, data: memoryview) -> memoryview:
        """Send as much input as there is room for, and give the rest."""
        while data and not self._outbox.is_backed_up:
            shared = max(_SHARED_INPUT - self._outbox.unread_input, _OWN_INPUT - self._unread_input)
            size = min(len(data), MAX_DATA, INPUT_WINDOW - self._unread_input, shared)
            if size <= 0 or self.has_ended:
                break
            self._unread_input += size
            self._outbox.unread_input += size
            self.send(ToGuest.INPUT, data=data[:size])
            data = data[size:]
        return data

    async def write(self, data: bytes | bytearray | memoryview) -> None:
        """Input that the call ends without reading is no error."""
        rest = memoryview(data)
        while (rest := self.offer(rest)) and not self.has_ended:
            await self._change()

    async def drain(self) -> None:
        while self._unread_input:
            await self._change()

    async def wait_started(self) -> None:
        while not (self.has_started or self.has_ended):
            await self._change()

    async def wait_ended(self) -> None:
        await self._ended.wait()

    def grant(self, size: int) -> None:
        self._to_grant += size
        if self._to_grant >= OUTPUT_WINDOW // 4:
            self.send(ToGuest.GRANT, self._to_grant)
            self._credit += self._to_grant
            self._to_grant = 0

    def abandon(self) -> None:
        """Stop the call. Drop the sink, and give back the credit that it was holding."""
        self.send(ToGuest.STOP, _CANCEL_GRACE_MS)
        self.sink = ignore_output
        self.grant(OUTPUT_WINDOW - self._credit - self._to_grant)

    def receive(self, frame: Frame) -> None:
        if frame.type is ToHost.TAKEN:
            self._release(frame.numbers[0])
        elif frame.type is ToHost.STARTED:
            self.pid, self.has_started = frame.numbers[0], True
            self.wake()
        elif frame.type is ToHost.CONNECTED and is_forwarded(self.stream):
            self.has_started = True
            self.wake()
        elif frame.type in (ToHost.STDOUT, ToHost.STDERR, ToHost.END_OUTPUT):
            self._credit -= len(frame.data)
            if self._credit < -LAST_OUTPUT:
                raise bad_frame("more output than we had room for")
            try:
                self.sink(self, frame)
            except MemoryError:
                if self.stream & TUNNEL_BIT:  # it has no caller to tell
                    raise
                self.lost_output = True
                self.abandon()
        elif frame.type is ToHost.STALE and (self.has_started or self.stream & TUNNEL_BIT):
            raise bad_frame("a refusal of a call that had started, or of a connection")
        elif frame.type in (ToHost.EXITED, ToHost.FAILED, ToHost.STALE):
            self.end(frame)
        else:
            raise bad_frame(f"a {frame.type.name} frame inside a call")

    def end(self, last: Frame | None = None) -> None:
        if not self.has_ended:
            self.has_ended, self.last = True, last
            self._release(self._unread_input)
            self._ended.set()
            while self.on_end:
                self.on_end.pop()(self)

    def wake(self) -> None:
        self._changed.set()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _release(self, size: int) -> None:
        if size > self._unread_input:
            raise bad_frame("credit for input that we never sent")
        self._unread_input -= size
        self._outbox.unread_input -= size
        self.wake()
