"""Our entry point: Inspect imports this to learn the providers' names."""

from inspect_ai.util import sandboxenv

from .apptainer import ApptainerSandboxEnvironment
from .bridge import BridgeSandboxEnvironment
from .clash import warn_if_name_is_taken
from .podman import DashPodmanSandboxEnvironment, PodmanSandboxEnvironment
from .slurm import SlurmSandboxEnvironment

sandboxenv(name="podman")(PodmanSandboxEnvironment)
sandboxenv(name="dash-podman")(DashPodmanSandboxEnvironment)
sandboxenv(name="apptainer")(ApptainerSandboxEnvironment)
sandboxenv(name="slurm")(SlurmSandboxEnvironment)
sandboxenv(name="bridge")(BridgeSandboxEnvironment)

warn_if_name_is_taken()
