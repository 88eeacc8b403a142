"""Docker's `restart` policies, for the engines that have none."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

from .._model.images import Image
from .._model.plan import ContainerSpec

# Docker's pauses between restarts, and how long a run must last to begin them afresh.
_FIRST_PAUSE, _LONGEST_PAUSE, _STEADY_SECONDS = 0.1, 60.0, 10.0


async def supervise(
    spec: ContainerSpec[Image],
    until_ended: Callable[[], Awaitable[int | None]],
    start_again: Callable[[], Awaitable[bool]],
) -> None:
    """`until_ended` gives the exit code, or None if the host ended it."""
    pause, clock = _FIRST_PAUSE, asyncio.get_running_loop().time
    for restarts in itertools.count():
        began, code = clock(), await until_ended()
        if code is None or not spec.restarts_after(code, restarts):
            return
        pause = _FIRST_PAUSE if clock() - began > _STEADY_SECONDS else pause
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
        if not await start_again():
            return
