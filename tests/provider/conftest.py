import contextlib
from concurrent.futures import ThreadPoolExecutor

import inspect_ai
import pytest

from dash_sandboxes import PodmanSandboxEnvironment
from tests.support.provider import one_sample


@contextlib.contextmanager
def environments(config, transport=None, metadata=None):
    with pytest.MonkeyPatch.context() as patch:
        if transport == "stdio":
            patch.setattr("dash_sandboxes._engines.podman.host.Host.passes_descriptors", False)
        with one_sample(PodmanSandboxEnvironment, config, metadata) as made:
            yield made


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    """Runs an eval in this process, as if the machine had one CPU."""
    monkeypatch.setattr("dash_sandboxes._inspect.containers.cpu_count", lambda: 1)

    def run_eval(task, **options):
        options = {"model": "mockllm/model", "display": "none", "log_dir": str(tmp_path)} | options
        with ThreadPoolExecutor(1) as thread:
            (log,) = thread.submit(inspect_ai.eval, task, **options).result()
        assert log.status == "success", log.error
        return log

    return run_eval
