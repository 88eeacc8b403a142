"""Which job a sandbox goes in. A job is submitted for its first one, and ends with its last."""

import asyncio
import contextlib
from collections.abc import Hashable

from ..._errors import SandboxError
from ..._model.configs import SlurmConfig
from ..._model.engine import Identity, Progress
from ..._runtime.once import Once, per_process
from ..._runtime.tasks import Tasks
from . import inventory, request
from .job import Job
from .request import Resources

# Then it takes no more sandboxes, so that each has the rest of the time to queue, or to run.
_OPEN_SHARE_OF_TIME = 0.5

_open = per_process(dict["SharedJob", Hashable])


class SharedJob:
    def __init__(
        self,
        config: SlurmConfig,
        resources: Resources,
        allocation: str | None,
        first: Identity,
        progress: Progress,
    ) -> None:
        self.job = Job(inventory.job_name(first), progress, is_step=bool(allocation))
        self.members: set[str] = set()
        self._kept: set[str] = set()
        self._config = config
        self._arguments = request.srun_arguments(config, resources, self.job.name, allocation)
        self._tasks = Tasks()
        self._submitting = Once[None](self._tasks)
        self._close_after(config.queue_timeout)

    @property
    def has_room(self) -> bool:
        is_open = asyncio.get_running_loop().time() < self._closes_at and not self.job.has_ended
        return is_open and len(self.members | self._kept) < self._config.per_job

    async def until_running(self) -> None:
        await self._submitting.get(None, self._submit)

    async def _submit(self) -> None:
        try:
            await self.job.submit(self._arguments, self._config.queue_timeout)
        except BaseException:
            _open().pop(self, None)
            raise
        self._close_after(self._config.time_limit)

    def _close_after(self, limit: float) -> None:
        self._closes_at = asyncio.get_running_loop().time() + _OPEN_SHARE_OF_TIME * limit

    async def keep(self, sandbox: str) -> None:
        """Have it, and so the job, outlast our end of the stream."""
        await self.job.call("keep", sandbox=sandbox)
        self._kept.add(sandbox)
        self.job.outlast_us()

    async def remove(self, sandbox: str) -> None:
        self._kept.discard(sandbox)
        # The job's end removes its last sandbox, and all that it had when it was lost.
        if self._submitting.results and (self.members | self._kept) - {sandbox}:
            with contextlib.suppress(SandboxError):
                await self.job.call("remove", sandbox=sandbox)
        await self.leave(sandbox)

    async def leave(self, sandbox: str) -> None:
        self.members.discard(sandbox)
        if not self.members:
            _open().pop(self, None)
            await self._tasks.close()
            await (self.job.disconnect() if self._kept else self.job.stop())


def job_for(
    config: SlurmConfig,
    resources: Resources,
    allocation: str | None,
    identity: Identity,
    progress: Progress,
) -> SharedJob:
    """One that has room and was asked for in the same way, or else a new one."""
    arguments = request.srun_arguments(config, resources, "", allocation)
    kind = (tuple(arguments), config.engine, config.per_job, identity.keep)
    alike = (each for each, its_kind in _open().items() if its_kind == kind and each.has_room)
    if not (shared := next(alike, None)):
        shared = SharedJob(config, resources, allocation, identity, progress)
        if config.per_job > 1:
            _open()[shared] = kind
    return shared
