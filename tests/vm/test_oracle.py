"""Docker is the oracle: a sandbox differs from its container only in the ways that are listed."""

import json
import sys

import pytest

from tests import support
from tests.support import vm
from tests.vm.oracle import differences, facts, image

pytestmark = pytest.mark.timeout(600)


def in_podmans_store(run, archive):
    run("podman", "load", "--quiet", "--input", archive)
    return image.NAME


# By their names in the list: the provider, who runs it, and how it gets an image from an archive.
SUBJECTS = {
    differences.ROOTLESS: ("podman", support.run, in_podmans_store),
    differences.ROOTFUL: ("podman", vm.as_root, in_podmans_store),
    differences.ROOTLESS_OCI: ("oci", support.run, in_podmans_store),
    differences.ROOTFUL_OCI: ("oci", vm.as_root, in_podmans_store),
}


def record(run, provider, image_name):
    argv = (sys.executable, "-m", "tests.vm.oracle.record", provider, image_name, vm.LAN_ADDRESS)
    said = json.loads(run(*argv, cwd=support.ROOT, timeout=400).stdout)
    for view, text in said.items():  # a probe that stopped early would hide differences
        found = facts.facts_in(text)
        assert (found["call read"], found["call32 read"]) == ("yes", "yes"), view
        assert {"may make a user namespace", "call personality(-1)", "call32 511"} <= found.keys()
    return said


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return image.write_archive(tmp_path_factory.mktemp("probe") / "image.tar")


@pytest.fixture(scope="module")
def under_docker(docker, archive):
    docker("load", "--quiet", "--input", archive)
    return record(support.run, "docker", image.NAME)


@pytest.mark.parametrize("subject", SUBJECTS)
def test_every_difference_from_docker_is_listed_and_none_has_gone(subject, archive, under_docker):
    provider, run, offer_image = SUBJECTS[subject]
    found = facts.compare(under_docker, record(run, provider, offer_image(run, archive)))
    new, gone = differences.audit(subject, found)
    assert not new + gone, "\n".join(["New:", *new, "Gone:", *gone])
