"""What one Inspect run holds, from `task_init` to `task_cleanup`: pools, and queues of images."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar

from .._core.fetching import open_queue
from .._core.limit import Holder, Limit
from .._core.pool import Pool
from .._core.sandbox import RunningSandbox
from .._images.progress import Tally
from .._images.queue import ImageQueue
from .._loading.resolve import Resolved
from .._model.configs import ContainerConfig
from .._model.engine import BuildMode
from .._model.project import Project
from .._model.reach import describe
from .._runtime import interrupts
from .._runtime.loop import call, clean_up, on_callers_loop
from . import display
from .images import RunImages
from .private_names import ask, can_share_limit, share_limit
from .samples import Coming


def build_mode() -> BuildMode:
    return "never" if ask("sandbox_prebuilt") else "auto"


class EvalRun:
    def __init__(self) -> None:
        self._pools: dict[str, dict[tuple[str, int | None], Pool]] = defaultdict(dict)
        # Inspect shields clean-up from Ctrl-C, so we count the presses while a pool is in use.
        self._watches: dict[Pool, contextlib.ExitStack] = {}
        self._networks_said: set[str] = set()
        self._coming: dict[str, list[Coming]] = defaultdict(list)
        self._images: dict[str, RunImages] = {}

    @classmethod
    def current(cls) -> "EvalRun":
        """Outside evals a run is a context's, so that one caller never ends another's sandboxes."""
        state = ask("sandbox_lifecycle_state")
        run: EvalRun | None = state.get(cls) if state else _outside_evals.get()
        if run is None:
            _outside_evals.set(run := cls())
        return run

    def say_network_once(self, project: Project) -> None:
        if (network := describe(project)) not in self._networks_said:
            self._networks_said.add(network)
            display.say(f"The agent's network: {network}")

    def expect(self, engine: str, sample: Coming) -> None:
        self._coming[engine].append(sample)

    async def set_up_images(
        self, config_type: type[ContainerConfig], config: object, common: Resolved | None
    ) -> None:
        engine = config_type.provider
        if not self._images_of(engine):
            tally = Tally(display.say, on_callers_loop(display.count_images))
            queue = await call(open_queue(tally, build_mode()))
            self._images.setdefault(engine, RunImages(queue, config_type))
        images = self._images[engine]
        try:
            await call(images.set_up(self._coming.pop(engine, []), config, common))
        except BaseException:
            if not images.will_be_closed:
                await self._close_images(engine)
            raise
        images.will_be_closed = True

    async def queue(self, engine: str, config: object) -> ImageQueue | None:
        """A later task whose configs have all been set up gets no `task_init`."""
        if not (images := self._images_of(engine)):
            return None
        if coming := self._coming.pop(engine, None):
            await call(images.announce(coming, config))
        return images.queue

    def forget_samples(self, engine: str) -> None:
        """So that those of a task whose config was refused are not fetched for."""
        self._coming.pop(engine, None)

    def _images_of(self, engine: str) -> RunImages | None:
        """A forked child must not wait for its parent's queue, which never moves there."""
        if engine in self._images and self._images[engine].pid != os.getpid():
            del self._images[engine]
        return self._images.get(engine)

    async def _close_images(self, engine: str) -> None:
        if images := self._images_of(engine):
            del self._images[engine]
            await clean_up(images.close())

    async def pool(self, engine: str, provider: str, own_limit: int | None) -> Pool:
        """Someone else's limit also counts what is being removed, so under one no removal waits."""
        pools, key = self._pools[engine], (provider, own_limit)
        if key not in pools:
            limit = None
            if own_limit and ask("sandbox_lifecycle_state") and can_share_limit():
                limit = await share_limit(provider, Limit(own_limit))
                if not isinstance(limit, Limit):
                    limit = own_limit = None
            pools.setdefault(key, Pool(limit, deferred_removals=own_limit or 0))
        return pools[key]

    async def start(self, pool: Pool, make: Callable[[], RunningSandbox]) -> RunningSandbox:
        holder = None
        if sample := ask("sample_active"):
            holder = Holder(sample, lambda: sample.completed is not None)
            if pool not in self._watches:
                self._watches[pool] = watch = contextlib.ExitStack()
                watch.enter_context(interrupts.watching(2))
        return await call(pool.start(make, holder, build_mode()), pool.release)

    async def finish(self, engine: str, *, keep: bool) -> list[RunningSandbox]:
        """End that engine's sandboxes, under any provider's name, and give those that were kept."""
        kept: list[RunningSandbox] = []
        try:
            for pool in self._pools.pop(engine, {}).values():
                with self._watches.pop(pool, contextlib.nullcontext()):
                    kept += await clean_up(pool.close(keep=keep)) or []
        finally:
            await self._close_images(engine)
        return kept


_outside_evals: ContextVar[EvalRun | None] = ContextVar("dash_sandboxes_run", default=None)
