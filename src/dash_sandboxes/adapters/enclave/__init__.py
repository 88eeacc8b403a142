"""Podman sandboxes for ms-enclave."""

from .._extras import needs_extra

with needs_extra("enclave"):
    from ms_enclave.sandbox import SandboxFactory
    from ms_enclave.sandbox.model import SandboxType

from ._notebook import PodmanNotebookSandbox
from ._sandbox import PodmanSandbox

__all__ = ["PodmanNotebookSandbox", "PodmanSandbox", "register"]


def register() -> None:
    """Make this process's `docker` and `docker_notebook` sandboxes run on Podman.

    Under a new type name, ms-enclave would drop the image from a dict config, refuse its own
    tools, and answer 422 over HTTP.
    """
    SandboxFactory.register_sandbox(SandboxType.DOCKER, PodmanSandbox)
    SandboxFactory.register_sandbox(SandboxType.DOCKER_NOTEBOOK, PodmanNotebookSandbox)
