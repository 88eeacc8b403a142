"""A session makes its container ready at its first call, whatever kind that is."""

import asyncio
import contextlib

import pytest

from dash_sandboxes import PodmanSandboxEnvironment, StartupError
from tests import support


@contextlib.contextmanager
def attached(image, *flags):
    run = ["run", "--detach", "--network=none", "--user=agent", *flags, image, "sleep", "600"]
    container = support.podman(*run).stdout.strip()
    try:
        yield PodmanSandboxEnvironment(container)
    finally:
        support.podman("rm", "--force", "--time=0", container)


async def test_the_first_calls_may_be_writes(busybox_image):
    with attached(busybox_image) as sandbox:
        await asyncio.gather(*(sandbox.write_file(name, name) for name in "abcd"))
        done = await sandbox.exec(["sh", "-c", "cat *; stat -c ' %U %n' $PWD"])
        assert done.stdout == "abcd agent /workspace\n"


async def test_a_working_directory_that_cannot_be_made_fails_no_file_call_elsewhere(busybox_image):
    with attached(busybox_image, "--read-only") as sandbox:
        assert "agent" in await sandbox.read_file("/etc/passwd")
        with pytest.raises(FileNotFoundError):
            await sandbox.read_file("inside")
        with pytest.raises(StartupError, match="working directory /workspace: Read-only"):
            await sandbox.exec(["true"])
