"""The engines that the contract holds for. A new one joins with a line in `ENGINES`."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from dash_sandboxes import ApptainerConfig, OciConfig, PodmanConfig, SlurmConfig
from tests import support


def in_podmans_store(archive):
    return support.podman("load", "--quiet", "--input", archive).stdout.split()[-1]


def as_an_archive(archive):
    return f"docker-archive:{archive}"


@dataclass(frozen=True)
class Engine:
    config_type: type
    # From an image in `podman save` format to what this engine's configs call it.
    offer_image: Callable
    fields: dict = field(default_factory=dict)

    @property
    def provider(self):
        return self.config_type.provider

    @property
    def launcher(self):
        """The engine that starts its containers."""
        return self.fields.get("engine", "apptainer") if self.provider == "slurm" else self.provider


# These run as an ordinary user, on the login node of the tests' own cluster.
CLUSTER = pytest.mark.clusters

ENGINES = [
    pytest.param(Engine(PodmanConfig, in_podmans_store), id="podman"),
    pytest.param(Engine(PodmanConfig, in_podmans_store), id="rootless-podman", marks=CLUSTER),
    pytest.param(Engine(OciConfig, in_podmans_store), id="oci"),
    pytest.param(Engine(OciConfig, in_podmans_store), id="rootless-oci", marks=CLUSTER),
    pytest.param(Engine(ApptainerConfig, as_an_archive), id="apptainer", marks=CLUSTER),
    pytest.param(Engine(SlurmConfig, as_an_archive), id="slurm", marks=CLUSTER),
    pytest.param(
        Engine(SlurmConfig, in_podmans_store, {"engine": "podman"}),
        id="slurm-podman",
        marks=[CLUSTER, pytest.mark.slow],
    ),
    pytest.param(
        Engine(SlurmConfig, in_podmans_store, {"engine": "oci", "per_job": 4}),
        id="slurm-oci",
        marks=[CLUSTER, pytest.mark.slow],
    ),
]

# The virtual machine runs these as an ordinary user, and has no Slurm.
ENGINES_IN_THE_VM = [
    pytest.param(Engine(PodmanConfig, in_podmans_store), id="rootless-podman"),
    pytest.param(Engine(OciConfig, in_podmans_store), id="rootless-oci"),
    pytest.param(Engine(ApptainerConfig, as_an_archive), id="apptainer"),
]


def slow_except(in_ci, cases):
    """All but the engine named `in_ci` run only under `make test-all`."""
    return [
        pytest.param(*e.values, id=e.id, marks=[*e.marks, *[pytest.mark.slow] * (e.id != in_ci)])
        for e in cases
    ]
