import asyncio
import inspect
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from dash_sandboxes import (
    ConfigError,
    EngineError,
    ImageError,
    NotRunningError,
    PodmanConfig,
    Sandbox,
    SyncSandbox,
)
from tests import support


async def test_from_start_to_stop(busybox_image, no_leftovers):
    box = Sandbox(PodmanConfig(image=busybox_image, user="agent", env={"A": "1"}))
    assert (box.status, box.is_running) == ("created", False)
    with pytest.raises(NotRunningError, match="not started"):
        await box.exec("true")
    await asyncio.gather(box.start(), box.start())
    assert (box.status, box.is_running, box.services) == ("running", True, ("default",))
    done = await box.exec("echo $A $B; pwd; stat -c %U .; ls /sys/class/net", env={"B": "2"})
    assert done.stdout.split()[:4] == ["1", "2", "/workspace", "agent"]
    assert "eth0" not in done.stdout
    in_flight = await box.spawn("sleep 600")
    await asyncio.gather(box.stop(), box.stop())
    assert (box.status, box.is_running) == ("stopped", False)
    for use in (in_flight.wait, in_flight.stdout.read, box.start, lambda: box.read_file("x")):
        with pytest.raises(NotRunningError, match="stopped"):
            await use()


async def test_a_failed_start_leaves_nothing(no_leftovers):
    box = Sandbox("localhost/no-such-image")
    with pytest.raises(ImageError, match="no-such-image"):
        await box.start()
    assert box.status == "failed"


@pytest.mark.parametrize("delay", [0, 0.05, 0.3])
async def test_a_cancelled_start_leaves_nothing(busybox_image, no_leftovers, delay):
    with anyio.move_on_after(delay) as scope:
        async with Sandbox(busybox_image):
            await anyio.sleep_forever()
    assert scope.cancelled_caught


async def test_a_cancelled_start_leaves_a_running_one_alone(busybox_image):
    async with Sandbox(busybox_image) as box:
        with anyio.move_on_after(0):
            await box.start()
        assert (await box.exec("sleep .2")).success


def test_on_trio_a_cancelled_scope_kills_the_call_and_still_removes_it(busybox_image, no_leftovers):
    async def main():
        with anyio.CancelScope() as outer:
            async with Sandbox(busybox_image) as box:
                with anyio.move_on_after(1):
                    await box.exec(["sleep", "601"])
                assert (await box.exec(["pidof", "sleep"])).returncode == 1
                outer.cancel()
        return box.status

    assert anyio.run(main, backend="trio") == "stopped"


def test_a_dead_container_is_noticed_with_no_call(busybox_image, caplog):
    with SyncSandbox(busybox_image) as box:
        support.podman("kill", f"{box.id}-default")
        support.wait_until(lambda: "exited with code 137" in caplog.text)
        assert (box.status, box.is_running) == ("failed", False)
        with pytest.raises(EngineError, match="killed on the host"):
            box.exec("true")
    assert caplog.text.count("exited with code 137") == 1


async def test_other_services(busybox_image):
    service = {"image": busybox_image, "command": "sleep 600", "network_mode": "none"}
    services = {"db": service | {"hostname": "db"}, "default": service | {"hostname": "main"}}
    async with Sandbox({"services": services}) as box:
        assert box.services == ("default", "db")
        assert (await box.exec("hostname")).stdout == "main\n"
        assert (await box.service("db").exec("hostname")).stdout == "db\n"
        with pytest.raises(ConfigError, match="default, db"):
            box.service("typo")


def test_both_classes_have_the_same_methods():
    def public(cls):
        members = {name: getattr(cls, name) for name in dir(cls) if not name.startswith("_")}
        return {
            name: callable(member) and list(inspect.signature(member).parameters.values())
            for name, member in members.items()
        }

    assert public(SyncSandbox) == public(Sandbox)


async def test_the_blocking_one_works_inside_a_loop_and_from_many_threads(sync_box):
    assert sync_box.exec(["echo", "$HOME"]).stdout == "$HOME\n"
    with ThreadPoolExecutor(50) as threads:
        replies = list(threads.map(lambda n: sync_box.exec(f"echo {n}").stdout, range(200)))
    assert replies == [f"{n}\n" for n in range(200)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"command": []},
        {"timeout": 0},
        {"env": {"A=": "b"}},
        {"output_limit": -1},
        {"cwd": "\0"},
        {"user": "\0"},
    ],
)
def test_a_bad_argument_leaves_it_usable(sync_box, arguments):
    with pytest.raises(ValueError):
        sync_box.exec(**{"command": "true"} | arguments)
    assert sync_box.exec("true").success


def test_an_argument_of_a_nearby_type_is_understood_or_refused(busybox_image):
    with SyncSandbox(PodmanConfig(image=busybox_image, user="agent")) as box:
        assert box.exec("id -u", user=0).stdout == "0\n"
        assert box.exec("seq 100", output_limit=4.0).stdout == "100\n"
        box.write_file("file", "kept")
        with pytest.raises(TypeError):
            box.write_file("file", None)
        assert box.read_file("file") == "kept"


FORKING = """
import os, sys
from dash_sandboxes import NotRunningError, SyncSandbox

with SyncSandbox(sys.argv[1]) as box:
    if (child := os.fork()) == 0:
        try:
            box.exec("true")
        except NotRunningError:
            box.stop()
            with SyncSandbox(sys.argv[1]) as own:
                print(own.exec("echo child").stdout, flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    print(box.exec("echo parent").stdout, "inspect_ai" in sys.modules)
"""


def test_it_needs_no_inspect_and_a_forked_child_leaves_it_alone(busybox_image, no_leftovers):
    done = support.run(sys.executable, "-c", FORKING, busybox_image)
    assert done.stdout.split() == ["child", "parent", "False"]


def test_no_descriptor_is_left(busybox_image):
    def cycle():
        with SyncSandbox(busybox_image) as box:
            box.exec("true", user="agent")
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    assert cycle() >= cycle()
