"""A sandbox for a person who wants to see why a project does not start."""

import contextlib
from collections.abc import Sequence

from .._errors import EngineError, StartupError
from .._model.engine import BuildMode
from .deployed import DeployedSandbox
from .sandbox import StartedService
from .startup import collecting_containers


class KeptIfFailed(DeployedSandbox):
    """If a service fails to start, what there is of it is handed over, as by `stop(keep=True)`."""

    _has_failed = False
    # The services that ran on after the failure. Slurm's listing knows only the job's state.
    survivors: Sequence[str] = ()

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        with collecting_containers() as containers:
            try:
                return await super()._open(build)
            except StartupError:
                with contextlib.suppress(EngineError):  # it must not hide why the start failed
                    self.survivors = [n for n, c in containers.items() if (await c.state()).running]
                self._has_failed = self._deployment is not None
                raise

    async def _give_up(self, *, keep: bool) -> None:
        await super()._give_up(keep=keep or self._has_failed)
