"""The sandboxes of many samples: the limit, the start ahead and the deferred removal."""

import asyncio
import contextlib
from collections.abc import Callable

from .._errors import EngineError, SandboxError, SandboxLostError
from .._model.engine import BuildMode
from .._runtime.logs import logger
from .._runtime.once import per_process
from .._runtime.tasks import Tasks, finish_all, shielded
from .limit import Holder, Limit
from .sandbox import RunningSandbox

# Of every pool in this process, since together they load one engine.
_removals = per_process(Tasks)


class Pool:
    def __init__(self, limit: Limit | None = None, *, deferred_removals: int = 0) -> None:
        """Up to `deferred_removals` may be under way while their samples go on without them."""
        self._limit = limit
        self._deferred_removals = deferred_removals
        self._live: dict[RunningSandbox, None] = {}
        # From the moment that each is asked for until its sample has no more use for it.
        self._holders: dict[RunningSandbox, Holder] = {}
        self._latest: RunningSandbox | None = None

    async def start(
        self,
        make: Callable[[], RunningSandbox],
        holder: Holder | None = None,
        build: BuildMode = "auto",
    ) -> RunningSandbox:
        """Wait for `holder`'s turn. If it fails or is cancelled, it leaves nothing."""
        sandbox = make()
        try:
            await sandbox.wait_for_images()
            was_started_ahead = await self._wait_for_turn(sandbox, holder, build)
            if was_started_ahead and not await _is_alive(sandbox):
                await sandbox.stop()
                sandbox, dead = make(), sandbox
                self._holders[sandbox] = self._holders.pop(dead)
            await sandbox.start(build)
        except BaseException:
            try:
                await _remove(sandbox)
            finally:
                self._free(sandbox)
            raise
        self._live[sandbox], self._latest = None, sandbox
        return sandbox

    def lower_default_limit(self, limit: int) -> None:
        if self._limit:
            self._limit.lower_default(limit)

    async def release(self, sandbox: RunningSandbox) -> None:
        """Remove it: where the next sample cannot tell, without making this one wait."""
        await shielded(self._release(sandbox))

    async def close(self, *, keep: bool) -> list[RunningSandbox]:
        """End those that are left, wait for every removal, and give those that were kept."""
        left, self._live = list(self._live), {}
        ending = (each.stop(keep=True) if keep else _remove(each) for each in left)
        try:
            await finish_all(*ending, _removals().join())
        finally:
            for sandbox in left:
                self._free(sandbox)
        return left if keep else []

    async def _wait_for_turn(
        self, sandbox: RunningSandbox, holder: Holder | None, build: BuildMode
    ) -> bool:
        """True if it was started meanwhile, as the first in the queue is where that is harmless."""
        if holder is None:
            return False
        self._holders[sandbox] = holder
        ahead: list[asyncio.Task[None]] = []

        def start_ahead() -> None:
            is_harmless = self._latest and self._latest.is_stand_in_for(sandbox)
            if not ahead and is_harmless and not sandbox.identity.keep:
                ahead.append(tasks.start(sandbox.start(build)))

        async with Tasks() as tasks:
            if self._limit:
                await self._limit.take(holder, start_ahead)
            await finish_all(*ahead)
        # A sample never releases a sandbox that is kept, nor one that it shares with later samples.
        for other, its_holder in list(self._holders.items()):
            if other in self._live and its_holder.has_ended():
                if other.identity.keep or other.is_exclusive:
                    await other.close_sessions()
                self._free(other)
        return bool(ahead)

    async def _release(self, sandbox: RunningSandbox) -> None:
        try:
            if sandbox in self._live and not sandbox.identity.keep:
                del self._live[sandbox]
                await sandbox.close_sessions()
                removal = _removals().start(_remove(sandbox))
                if len(_removals()) > self._deferred_removals or not sandbox.is_self_contained:
                    await removal
        finally:
            self._free(sandbox)

    def _free(self, sandbox: RunningSandbox) -> None:
        holder = self._holders.pop(sandbox, None)
        if self._limit and holder and holder not in self._holders.values():
            self._limit.give_back(holder)


async def _remove(sandbox: RunningSandbox) -> None:
    """The sample's score stands even if this fails."""
    try:
        await sandbox.stop()
    except SandboxError as error:
        logger.warning("Could not remove %s: %s", sandbox.identity.name, error)


async def _is_alive(sandbox: RunningSandbox) -> bool:
    """One that died while it waited must not become the model's problem."""
    try:
        for started in sandbox.services.values():
            with contextlib.suppress(OSError):  # any answer will do
                await started.session.stat("/", user=None)
    except (SandboxLostError, EngineError):
        return False
    return True
