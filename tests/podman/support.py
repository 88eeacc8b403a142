"""Runs hand-made projects and Compose text on real Podman, through the library."""

import contextlib
import json
import os
import tempfile
import textwrap
import uuid
from pathlib import Path

import pytest

from dash_sandboxes import Sandbox
from dash_sandboxes._core.deployed import prepare
from dash_sandboxes._engines.shelves import all_shelves
from dash_sandboxes._images.claim import Claim, Terms
from dash_sandboxes._loading import compose as _compose
from dash_sandboxes._loading.resolve import Resolved
from dash_sandboxes._model.configs import OciConfig, PodmanConfig
from dash_sandboxes._model.project import Build, Project, Service
from dash_sandboxes._runtime.loop import call
from tests import support
from tests.support import vm

# test_hosts.py runs these tests again on other kinds of Podman, and tests/oci many on `oci`.
KIND = os.environ.get("DASH_TEST_PODMAN", "rootful" if os.geteuid() == 0 else "rootless")
IS_REMOTE = "remote" in KIND
CONFIG = OciConfig() if os.environ.get("DASH_TEST_PROVIDER") == "oci" else PodmanConfig()


def compose(text, folder=None):
    """A project from Compose text, in which BUSYBOX and DEBIAN name the test images."""
    support.require_isolated()
    text = textwrap.dedent(text).replace("BUSYBOX", support.BUSYBOX)
    path = Path(folder or tempfile.mkdtemp()) / "compose.yaml"
    path.write_text(text.replace("DEBIAN", support.DEBIAN))
    return _compose.load_file(path)


def one_service(**fields):
    """A project of one offline service, idle unless it has a command."""
    support.require_isolated()
    defaults = {"network_mode": "none", "idle": "command" not in fields}
    if "build" not in fields:
        defaults["image"] = support.BUSYBOX
    return Project(services={"default": Service(name="default", **defaults | fields)})


def unique(prefix="test"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Sample:
    def __init__(self, box):
        self.box, self.name, self.services = box, box.id, box.services
        self.container = box._running.services["default"].container

    async def run(self, script, *, on="default", user=None):
        return await self.box.service(on).exec(script, user=user, timeout=120)

    async def out(self, script, **options):
        done = await self.run(script, **options)
        assert done.returncode == 0, done
        return done.stdout.strip()

    async def fails(self, script, **options):
        return (await self.run(script, **options)).returncode != 0

    async def environment(self, **options):
        listing = (await self.run(["cat", "/proc/self/environ"], **options)).stdout
        return dict(item.split("=", 1) for item in listing.split("\0") if item)


async def prepared(project, build="auto", progress=print):
    """The engine and its plan, as before the first sample."""
    claim = Claim(Terms(all_shelves, build, progress, progress))
    try:
        return await call(prepare(Resolved(CONFIG, project), claim))
    finally:
        await call(claim.aclose())


@contextlib.asynccontextmanager
async def running(project, build="auto"):
    box = Sandbox(Resolved(CONFIG, project))
    try:
        await call(box._running.start(build))  # the library has no word for "never"
        yield Sample(box)
    finally:
        await box.stop()


def use_stdio(patch):
    """Guests are then reached as on a remote server."""
    patch.setattr("dash_sandboxes._engines.podman.host.Host.passes_descriptors", False)


def podman(*args, **options):
    """The CLI with the settings that the product sees, so that it reaches the same store."""
    return support.run("podman", *args, cwd=support.require_isolated(), **options)


def inspected(name):
    return json.loads(podman("inspect", name).stdout)[0]


def leftovers():
    return support.leftovers(podman)


def subcommands(commands):
    return [next(word for word in line.split() if word[0] != "-") for line in commands]


def build_project(folder, dockerfile, **build):
    (folder / "Dockerfile").write_text(
        textwrap.dedent(dockerfile).replace("BUSYBOX", support.BUSYBOX)
    )
    return one_service(build=Build(context=str(folder), network="none", **build))


podman_only = pytest.mark.skipif(CONFIG.provider != "podman", reason="it looks at Podman itself")
local = pytest.mark.skipif(IS_REMOTE, reason="a server takes no settings from its client")
rootful = pytest.mark.skipif("rootless" in KIND, reason="needs cgroups or networks of root's")
# The virtual machine gives an ordinary user networks, and with a login session cgroups too.
networked = pytest.mark.skipif("rootless" in KIND and not vm.SESSION, reason="needs networks")
limited = pytest.mark.skipif("rootless" in KIND and vm.SESSION != "login", reason="needs cgroups")
