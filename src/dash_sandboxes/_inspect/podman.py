"""`sandbox="podman"`."""

from __future__ import annotations

from .._model.configs import PodmanConfig
from .environments import ContainerEnvironment


class PodmanSandboxEnvironment(ContainerEnvironment):
    """A Podman container for each sample. Called directly, it attaches to one that is running."""

    config_type = PodmanConfig

    def __init__(self, container_id: str, working_dir: str = "/workspace") -> None:
        from .attached import attach

        self._container, session = attach(self, container_id, working_dir)
        super().__init__(session)


class DashPodmanSandboxEnvironment(PodmanSandboxEnvironment):
    """The same under a second name, since Inspect records one name on each class."""
