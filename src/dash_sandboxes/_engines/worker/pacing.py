"""Keeps a sandbox that floods its gateway from taking the machine's time from other samples."""

import asyncio
import time

# The share of a core that one kind of work may take, once it has used up its burst.
_SHARE = 0.25
_BURST_SECONDS = 0.5


class Pace:
    def __init__(self) -> None:
        self._due = 0.0

    async def after(self, seconds: float) -> None:
        """Call it after each piece of the work, with about what that has cost."""
        now = time.monotonic()
        self._due = max(self._due, now - _BURST_SECONDS / _SHARE) + seconds / _SHARE
        await asyncio.sleep(max(self._due - now, 0))
