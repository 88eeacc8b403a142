"""Timers that leave out the time which was not the sandbox's to use."""

import asyncio
from collections.abc import Callable

_SHORTEST_SECONDS = 0.01  # or a short timer would spin for as long as a pause lasts


class Timers:
    def __init__(self, uncounted_seconds: Callable[[], float]) -> None:
        self._uncounted = uncounted_seconds
        self._timers: list[asyncio.TimerHandle] = []

    def after(self, seconds: float, act: Callable[[], object]) -> None:
        before = self._uncounted()

        def on_time() -> None:
            if (more := self._uncounted() - before) > 0:
                self.after(max(more, _SHORTEST_SECONDS), act)
            else:
                act()

        self._timers.append(asyncio.get_running_loop().call_later(seconds, on_time))

    def close(self) -> None:
        for timer in self._timers:
            timer.cancel()
