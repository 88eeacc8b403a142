"""A sandbox for a person who wants to see why a project does not start."""

from .._errors import StartupError
from .._model.engine import BuildMode
from .deployed import DeployedSandbox
from .sandbox import StartedService
from .startup import finishing_launches


class KeptIfFailed(DeployedSandbox):
    """If a service fails to start, what there is of it is handed over, as by `stop(keep=True)`."""

    _has_failed = False

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        try:
            with finishing_launches():
                return await super()._open(build)
        except StartupError:
            self._has_failed = self._deployment is not None
            raise

    async def _give_up(self, *, keep: bool) -> None:
        await super()._give_up(keep=keep or self._has_failed)
