"""Sandboxes whose containers are someone else's. Stopping one ends only our calls."""

from collections.abc import Mapping

from .._core.sandbox import RunningSandbox, StartedService
from .._engines import engine_module
from .._errors import ConfigError
from .._model.configs import BridgeConfig, PodmanConfig
from .._model.engine import BuildMode, Container


class AttachedSandbox(RunningSandbox):
    """A Podman container that is running already."""

    def __init__(self, container: str, working_dir: str) -> None:
        if not container or not working_dir.startswith("/"):
            raise ConfigError("Give a running container's name or id, and an absolute working_dir.")
        super().__init__(PodmanConfig())
        self._container, self._working_dir = container, working_dir
        self._claims = 1  # its first call starts it, and to cancel that call must not end it

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        attach = engine_module(self.config.provider, "attaching").attach
        container: Container = await attach(self._container, self._working_dir)
        self._secrets = list(container.spec.service.environment.items())
        session, blame = self._connect(container)
        return {self.default: StartedService(session, container, blame)}


class BridgedSandbox(RunningSandbox):
    """A container behind the Stella bridge. It holds the binding until its session is closed."""

    config: BridgeConfig
    is_exclusive = True

    def __init__(self, config: BridgeConfig, metadata: Mapping[str, object] | None = None) -> None:
        super().__init__(config)
        self._metadata = metadata

    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        from ..bridge._client.session import open_session

        session = await open_session(self.config, self._metadata)
        self._sessions.append(session)
        return {self.default: StartedService(session)}
