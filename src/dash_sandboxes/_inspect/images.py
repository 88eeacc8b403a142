"""The images of one engine's samples in a run, fetched in the order in which the samples come."""

import asyncio
import itertools
import os
from collections.abc import Hashable

from .._core.fetching import fetch_all, needs_of
from .._images.orders import Lane, Need
from .._images.queue import ImageQueue
from .._loading.resolve import Resolved
from .._model.configs import ContainerConfig
from .._runtime.tasks import Tasks
from .samples import Coming, sandboxes_of

_BATCH = 16


class RunImages:
    """It runs on the private loop."""

    def __init__(self, queue: ImageQueue, config_type: type[ContainerConfig]) -> None:
        self.queue, self._config_type = queue, config_type
        # Inspect calls `task_cleanup` only if some `task_init` has succeeded.
        self.will_be_closed = False
        self.pid = os.getpid()
        self._tasks = Tasks()
        self._in_turn = asyncio.Lock()
        self._configs: set[str] = set()  # of the samples that were announced

    async def announce(
        self, samples: list[Coming], config: object
    ) -> asyncio.Task[list[Need]] | None:
        """`config` is one that has reached us. The task gives what the samples need."""
        keys = {repr(each.config) for each in samples}
        # A provider that is built on ours may give us other configs than Inspect gave it.
        if repr(config) not in keys and not keys & self._configs:
            return None
        self._configs |= keys
        return self._tasks.start(self._announce(samples))

    async def _announce(self, samples: list[Coming]) -> list[Need]:
        """Samples start meanwhile, since each of 10,000 may need its config read."""
        # A config's fault is for `task_init` or for its sample to raise.
        found = sandboxes_of(samples, self._config_type, lambda _: None)
        lane, all_needs = Lane(), dict[Hashable, Need]()
        async with self._in_turn:
            while batch := await asyncio.to_thread(list, itertools.islice(found, _BATCH)):
                for resolved, count in batch:
                    self.queue.announce(needs := self._needs(resolved), count, lane)
                    all_needs |= {need.key: need for need in needs}
        return list(all_needs.values())

    async def set_up(self, samples: list[Coming], config: object, common: Resolved | None) -> None:
        """Queue the images. `common` has those that every sample with this config needs."""
        announcing, needs = await self.announce(samples, config), []
        if common and repr(config) not in self._configs:
            self.queue.announce(needs := self._needs(common))
        if self.queue.terms.build == "never":  # the user says that all are to be had
            await fetch_all(self.queue, [*needs, *(await announcing if announcing else ())])

    def _needs(self, resolved: Resolved) -> list[Need]:
        return needs_of(resolved, self.queue.terms.build)

    async def close(self) -> None:
        await self._tasks.close()
        await self.queue.aclose()
