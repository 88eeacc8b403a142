"""What is Podman's own about allow-lists. `test_hosts.py` runs it on each kind of Podman."""

import pytest

from dash_sandboxes import PodmanConfig, Sandbox, UnsupportedError
from tests import support
from tests.podman.support import IS_REMOTE, compose, prepared

pytestmark = pytest.mark.usefixtures("private_network")


async def knows(box, name):
    return "198.18." in (await box.exec(f"nslookup -type=a {name}")).stdout


async def test_a_fork_has_the_list_of_its_moment_and_a_remote_podman_refuses_one():
    box = Sandbox(PodmanConfig(image=support.BUSYBOX, allow_hosts=["first.test"]))
    if IS_REMOTE:
        with pytest.raises(UnsupportedError, match=r"allow_hosts .* on another machine"):
            await box.start()
        return
    async with box:
        await box.set_allowed_hosts(["second.test"])
        async with await box.fork() as fork:
            assert (await knows(fork, "first.test"), await knows(fork, "second.test")) == (
                False,
                True,
            )
            await fork.set_allowed_hosts([])
        assert await knows(box, "second.test")
        assert (await box.record()).connections == ()


async def test_only_a_remote_podman_drops_a_files_list_and_says_so(caplog):
    project = compose("""
        services: {default: {image: BUSYBOX, command: sleep 1d}}
        x-k8s: {allow_domains: [first.test]}
    """)
    _, plan = await prepared(project)
    assert plan.project.allow_hosts == (None if IS_REMOTE else ("first.test",))
    assert ("cannot be enforced" in caplog.text) == IS_REMOTE
