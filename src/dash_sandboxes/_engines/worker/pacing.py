"""Keeps a sandbox that floods its gateway from taking the machine's time from other samples."""

import asyncio
import time

# The share of a core that one kind of work may take, once it has used up its burst.
_SHARE = 0.1
_BURST_SECONDS = 0.2


class Pace:
    def __init__(self, seconds_each: float) -> None:
        """`seconds_each` is about what one piece of the work costs."""
        self._gap = seconds_each / _SHARE
        self._due = 0.0

    async def wait(self) -> None:
        now = time.monotonic()
        self._due = max(self._due, now - _BURST_SECONDS / _SHARE) + self._gap
        await asyncio.sleep(max(self._due - now, 0))
