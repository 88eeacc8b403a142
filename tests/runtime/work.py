"""Work whose every step a test decides, so that no test depends on time."""

import asyncio


class Work:
    """Call it for a coroutine that runs until `finish`, and then gives or raises `outcome`."""

    def __init__(self, outcome=None, *, slow_to_end=False):
        self.outcome = outcome
        self.events = []
        self.may_end = asyncio.Event()
        self._finished = asyncio.Event()
        if not slow_to_end:
            self.may_end.set()

    def finish(self):
        self._finished.set()
        return self

    async def __call__(self):
        self.events.append("began")
        try:
            await self._finished.wait()
        except asyncio.CancelledError:
            self.events.append("cancelled")
            await self.may_end.wait()
            raise
        finally:
            self.events.append("ended")
        if isinstance(self.outcome, BaseException):
            raise self.outcome
        return self.outcome


async def settle():
    """Let everything run that can."""
    for _ in range(20):
        await asyncio.sleep(0)
