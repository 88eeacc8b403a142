import functools
import json

import pytest

from tests import support
from tests.contract.conftest import already_there, leaves_nothing  # noqa: F401


@pytest.fixture(scope="session")
def debian_by():
    """The image's name, once an engine's `offer_image` has had it."""
    return functools.cache(lambda offer_image: offer_image(support.image_archive(support.DEBIAN)))


@pytest.fixture
def sandbox_options(engine, debian_by, tmp_path):
    """Makes the `-T` options of a task: the Debian image, with any mounts read-only."""

    def options(*mounts):
        fields = {"provider": engine.provider, "image": debian_by(engine.offer_image)}
        if mounts:
            service = {
                "image": "replaced-by-the-config",
                "command": "sleep 1d",
                "init": True,
                "network_mode": "none",
                "working_dir": "/root",
                "volumes": [f"{source}:{target}:ro" for source, target in mounts],
            }
            fields["file"] = tmp_path / "compose.yaml"
            fields["file"].write_text(json.dumps({"services": {"default": service}}))
        return [f"-T{name}={value}" for name, value in (fields | engine.fields).items()]

    return options
