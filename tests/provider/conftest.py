import contextlib

import pytest

from dash_sandboxes import PodmanSandboxEnvironment
from dash_sandboxes._runtime.loop import call_sync

TRANSPORT = "_DASH_SANDBOXES_TRANSPORT"


@contextlib.contextmanager
def environments(config, transport=None, metadata=None):
    """The provider's whole lifecycle around one sample, with no eval running."""
    provider = PodmanSandboxEnvironment
    with pytest.MonkeyPatch.context() as patch:
        if transport:
            patch.setenv(TRANSPORT, transport)
        call_sync(provider.task_init("startup", config))
        try:
            made = call_sync(provider.sample_init("test", config, metadata or {}))
            yield made
            call_sync(provider.sample_cleanup("test", config, made, False))
        finally:
            call_sync(provider.task_cleanup("shutdown", config, True))
