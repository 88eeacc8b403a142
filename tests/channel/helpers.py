import asyncio
import time

import pytest

# For a module whose tests CI has time to run only once.
SANITIZED_IN_CI = pytest.mark.parametrize(
    "variant",
    [*(pytest.param(each, marks=pytest.mark.slow) for each in ("socket", "stdio")), "sanitized"],
    indirect=True,
    scope="module",
)


async def eventually(box, command, *, succeeds=True, user=None):
    deadline = time.monotonic() + 60
    while (await box.exec(command, user=user)).success != succeeds:
        assert time.monotonic() < deadline, command
        await asyncio.sleep(0.02)


async def is_running(box, command_line):
    return (await box.exec(["pgrep", "-fx", command_line])).success


async def until_running(box, command_line, *, running=True):
    await eventually(box, ["pgrep", "-fx", command_line], succeeds=running)


async def guest_pid(box, user=None):
    return int((await box.exec("echo $PPID", user=user)).stdout)


def container_name(box):
    return box._running.services["default"].container.name
