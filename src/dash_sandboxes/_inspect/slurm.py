"""`sandbox="slurm"`."""

from .._model.configs import SlurmConfig
from .environments import ContainerEnvironment


class SlurmSandboxEnvironment(ContainerEnvironment):
    """A Slurm job for each sample, which runs its sandbox with Apptainer or Podman."""

    config_type = SlurmConfig

    @classmethod
    def default_concurrency(cls) -> None:
        """Slurm decides how many run at once. This machine's cores say nothing about that."""
