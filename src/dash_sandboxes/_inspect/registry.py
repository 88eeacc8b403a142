"""Our entry point: Inspect imports this to learn the providers' names."""

from inspect_ai.util import sandboxenv

from . import providers
from .bridge import BridgeSandboxEnvironment
from .names import warn_if_name_is_taken

sandboxenv(name="podman")(providers.PodmanSandboxEnvironment)
sandboxenv(name="dash-podman")(providers.DashPodmanSandboxEnvironment)
sandboxenv(name="oci")(providers.OciSandboxEnvironment)
sandboxenv(name="apptainer")(providers.ApptainerSandboxEnvironment)
sandboxenv(name="slurm")(providers.SlurmSandboxEnvironment)
sandboxenv(name="bridge")(BridgeSandboxEnvironment)

warn_if_name_is_taken()
