"""`sandbox="apptainer"`."""

from .._model.configs import ApptainerConfig
from .environments import ContainerEnvironment


class ApptainerSandboxEnvironment(ContainerEnvironment):
    """An Apptainer instance for each sample."""

    config_type = ApptainerConfig
