"""A sandbox for a person who wants to see why a project does not start."""

import contextlib
from collections.abc import Sequence

from .._errors import EngineError, StartupError
from .._model.engine import BuildMode, Container
from .._runtime.tasks import shielded
from .deployed import DeployedSandbox
from .sandbox import StartedService

_LAUNCH_SECONDS = 60.0


class KeptIfFailed(DeployedSandbox):
    """If a service fails to start, what there is of it is handed over, as by `stop(keep=True)`."""

    _has_failed = False
    # The services that ran on after the failure. Slurm's listing knows only the job's state.
    survivors: Sequence[str] = ()

    async def _launch(self, service: str) -> Container:
        """Another service's failure must leave none half made."""
        return await shielded(super()._launch(service), grace=_LAUNCH_SECONDS)

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        try:
            return await super()._open(build)
        except StartupError:
            with contextlib.suppress(EngineError):  # it must not hide why the start failed
                states = {n: await m.container.state() for n, m in self._recorder.meters.items()}
                self.survivors = [name for name, state in states.items() if state.running]
            self._has_failed = self._deployment is not None
            raise

    async def _give_up(self, *, keep: bool) -> None:
        await super()._give_up(keep=keep or self._has_failed)
