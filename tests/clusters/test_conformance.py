"""Inspect's own suite for providers."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403

from dash_sandboxes import (
    ApptainerConfig,
    ApptainerSandboxEnvironment,
    SlurmConfig,
    SlurmSandboxEnvironment,
)
from tests import support
from tests.support.provider import one_sample

# Inspect's Docker provider fails these in the same way.
ROOT_MAY_DO_ANYTHING = {
    "test_read_file_not_allowed",
    "test_write_text_file_without_permissions",
    "test_write_binary_file_without_permissions",
}


@pytest.fixture(
    scope="module",
    params=[
        ("apptainer", "root"),
        ("slurm", "agent"),
        pytest.param(("apptainer", "agent"), marks=pytest.mark.slow),
        pytest.param(("slurm", "root"), marks=pytest.mark.slow),
        pytest.param(("slurm-podman", "agent"), marks=pytest.mark.slow),
    ],
    ids="-".join,
)
def user_and_sandbox(request, debian, unprivileged):
    kind, user = request.param
    provider, config = SlurmSandboxEnvironment, SlurmConfig(image=debian, user=user)
    if kind == "apptainer":
        provider, config = ApptainerSandboxEnvironment, ApptainerConfig(image=debian, user=user)
    elif kind == "slurm-podman":
        config = SlurmConfig(engine="podman", image=unprivileged.load(support.DEBIAN), user=user)
    with one_sample(provider, config) as made:
        yield user, made["default"]


@pytest.fixture
def sandbox_env(request, user_and_sandbox):
    user, sandbox = user_and_sandbox
    if user == "root" and request.node.originalname in ROOT_MAY_DO_ANYTHING:
        reason = "root in the sandbox has CAP_DAC_OVERRIDE, so no file mode stops it"
        request.applymarker(pytest.mark.xfail(reason=reason, strict=True))
    return sandbox
