"""Where a call's output goes: into a bounded tail, or to a reader that sets the pace."""

import asyncio

from .._errors import OutputLimitError
from .._runtime.memory import SURELY_FITS, free_memory
from .exchange import Exchange
from .frames import Frame, ToHost

# Past `SURELY_FITS`, a read looks at the host's memory each time that it has grown by this much.
_STEP = 32 << 20
_LAST_WORDS = 16 << 10


class Tails:
    """A sink that keeps the last `limit` bytes of each stream."""

    def __init__(self, limit: int) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.truncated = False
        self._limit = limit

    def __call__(self, exchange: Exchange, frame: Frame) -> None:
        tail = self.stderr if frame.type is ToHost.STDERR else self.stdout
        tail += frame.data
        if len(tail) > self._limit:
            del tail[: len(tail) - self._limit]
            self.truncated = True
        exchange.grant(len(frame.data))

    def last_words(self) -> bytes:
        return bytes(self.stdout[-_LAST_WORDS:] + self.stderr[-_LAST_WORDS:])


class Pipe:
    """A sink for one stream. Once `ahead` bytes lie unread, the writer has to wait."""

    def __init__(self, ahead: int = 0) -> None:
        self._ahead = ahead
        self._buffer = bytearray()
        self._ended = False
        self._arrived = asyncio.Event()
        self._exchange: Exchange | None = None
        self._withheld = 0
        self._fits = SURELY_FITS
        self._moves = 0  # of the buffer's start, which another reader may cause while one waits

    def __call__(self, exchange: Exchange, frame: Frame) -> None:
        self._exchange = exchange
        self._buffer += frame.data
        self._withheld += len(frame.data)
        self._ended |= frame.type is ToHost.END_OUTPUT
        self._arrived.set()
        self._grant()

    def end(self) -> None:
        self._ended = True
        self._arrived.set()

    async def read(self, most: int = _STEP) -> bytes:
        """The next piece. Empty only at the end, or if nothing is asked for."""
        while most and not self._buffer and not self._ended:
            await self._more()
        return self._take(min(most, len(self._buffer)))

    async def read_until(self, separator: bytes) -> bytes:
        """With the separator. Empty, and nothing is taken, if the stream ends without one."""
        start = 0
        while (found := self._buffer.find(separator, start)) < 0:
            if self._ended:
                return b""
            searched, moves = len(self._buffer), self._moves
            await self._more()
            start = max(searched - len(separator) + 1, 0) if moves == self._moves else 0
        return self._take(found + len(separator))

    async def read_line(self) -> bytes:
        return await self.read_until(b"\n") or await self.read_all()

    async def read_all(self) -> bytes:
        while not self._ended:
            await self._more()
        return self._take(len(self._buffer))

    def last_words(self) -> bytes:
        """The end of what lies unread."""
        return bytes(self._buffer[-_LAST_WORDS:])

    async def _more(self) -> None:
        if (size := len(self._buffer)) > self._fits:
            # Handing it over takes one copy, and the buffer needs room to grow.
            if free_memory() < 1.5 * size:
                raise _too_large(size)
            self._fits = size + _STEP
        self._grant(all_of_it=True)
        self._arrived.clear()
        await self._arrived.wait()

    def _take(self, size: int) -> bytes:
        try:
            data = bytes(memoryview(self._buffer)[:size])
        except MemoryError:
            raise _too_large(size) from None
        del self._buffer[:size]
        self._moves += 1
        self._fits = SURELY_FITS
        self._grant()
        return data

    def unread(self, data: bytes) -> None:
        self._buffer[:0] = data
        self._moves += 1
        self._arrived.set()

    def _grant(self, *, all_of_it: bool = False) -> None:
        size = self._withheld - (0 if all_of_it else max(len(self._buffer) - self._ahead, 0))
        if self._exchange and size > 0:
            self._withheld -= size
            self._exchange.grant(size)


def _too_large(size: int) -> OutputLimitError:
    return OutputLimitError(
        f"This read has reached {size} bytes of output, and the host has no memory for more.",
        limit=size,
        remedy="Nothing is lost: iterate over the stream to get it in pieces, or kill the process.",
    )
