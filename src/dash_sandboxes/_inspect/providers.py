"""The providers that run on an engine."""

import weakref
from functools import cached_property
from typing import TYPE_CHECKING

from .._model.configs import ApptainerConfig, OciConfig, PodmanConfig, SlurmConfig
from .._runtime.loop import call, soon
from .containers import ContainerEnvironment

if TYPE_CHECKING:
    from .._library import Sandbox
    from .._library.borrowed import AttachedSandbox


class PodmanSandboxEnvironment(ContainerEnvironment):
    """A Podman container for each sample. Called directly, it attaches to one that is running."""

    config_type = PodmanConfig

    _attached: "AttachedSandbox | None" = None

    def __init__(self, container_id: str, working_dir: str = "/workspace") -> None:
        from .._library.borrowed import AttachedSandbox

        self._attached = attached = AttachedSandbox(container_id, str(working_dir))
        super().__init__(attached, attached.default)
        self.container_id, self.working_dir = container_id, str(working_dir)
        # Our guests end when this is collected. The container is never removed.
        weakref.finalize(self, soon, attached.stop).atexit = False

    @cached_property
    def container_id(self) -> str:
        """What `podman exec` and the like take: its id, or what was given to attach to it."""
        return self._container.id

    @cached_property
    def working_dir(self) -> str:
        """Where relative paths start."""
        return self._box.working_dir

    async def _started(self) -> "Sandbox":
        if self._attached and not self._box.is_running:  # a constructor cannot wait
            await call(self._attached.start())
        return self._box


def podman() -> type[PodmanSandboxEnvironment]:
    """The class of the `podman` provider."""
    return PodmanSandboxEnvironment


class DashPodmanSandboxEnvironment(PodmanSandboxEnvironment):
    """The same under a second name, since Inspect records one name on each class."""


class OciSandboxEnvironment(ContainerEnvironment):
    """A container for each sample, on Podman's images, started directly on crun or runc."""

    config_type = OciConfig


class ApptainerSandboxEnvironment(ContainerEnvironment):
    """An Apptainer instance for each sample."""

    config_type = ApptainerConfig


class SlurmSandboxEnvironment(ContainerEnvironment):
    """A sandbox for each sample, which one of the other engines runs in a Slurm job."""

    config_type = SlurmConfig

    @classmethod
    def default_concurrency(cls) -> None:
        """Slurm decides how many run at once. This machine's cores say nothing about that."""
