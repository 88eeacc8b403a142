"""`doctor`'s trials: real sandboxes and real traffic, since options can be accepted and ignored."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

from .._errors import CommandTimeoutError, SandboxError
from .._library import Sandbox
from .._model.checks import Check
from .._model.configs import PodmanConfig

NAMES = ("sandbox", "memory limit", "network", "name lookup", "isolation")

_GIVE_AN_IMAGE = "Run `dash-sandboxes doctor --image busybox`, which pulls about 2 MB."
_PATIENCE = 15.0
_MEMORY_LIMIT = 128 * 1024**2
_FIREWALL = (
    "A firewall may be dropping forwarded packets: check `iptables -S FORWARD`, or `ufw status`."
)


class _Tools(NamedTuple):
    """Commands that an image may have. `serve` takes a word to say, and `fetch` a host."""

    check: Sequence[str]
    serve: Sequence[str]
    fetch: Sequence[str]


_PYTHON_SERVER = """
import socket, sys
server = socket.create_server(("", 8000))
while True:
    with server.accept()[0] as client:
        client.sendall(sys.argv[1].encode())
"""
_PYTHON_CLIENT = (
    "import socket, sys; print(socket.create_connection((sys.argv[1], 8000), 2).recv(99))"
)
_TOOLS = (
    _Tools(
        ["python3", "-c", "from socket import create_server"],
        ["python3", "-c", _PYTHON_SERVER],
        ["python3", "-c", _PYTHON_CLIENT],
    ),
    _Tools(
        ["sh", "-c", "busybox --list | grep -qx nc"],
        ["sh", "-c", 'while :; do busybox nc -l -p 8000 -e /bin/echo "$0" || sleep 1; done'],
        ["sh", "-c", 'sleep 0.3 | busybox nc -w 2 "$0" 8000'],
    ),
)


def choose_image(local: Sequence[str]) -> str | None:
    """An image that is here already and is likely to have the tools for every trial."""
    preferred = [os.environ.get("DASH_SANDBOXES_IMAGE"), "python", "busybox", "alpine"]
    return next((name for word in preferred if word for name in local if word in name), None)


async def run_trials(image: str | None, *, limits: bool) -> AsyncGenerator[Check, None]:
    if image is None:
        yield Check("sandbox", "skip", "Podman has no image to try.", _GIVE_AN_IMAGE)
        return
    started = time.monotonic()
    try:
        config = PodmanConfig(image=image, memory=_MEMORY_LIMIT if limits else None, user="0")
        async with Sandbox(config) as box:
            await box.write_file("probe", "probe")
            await box.read_file("probe")
            tools = await _find_tools(box)
            yield Check("sandbox", "ok", f"ran {image} in {time.monotonic() - started:.1f} s")
            if limits:
                yield await _memory_limit(box)
            else:
                yield Check(
                    "memory limit", "skip", "Podman has no cgroup for it.", "See `cgroups`."
                )
    except SandboxError as error:
        yield Check.failed("sandbox", error, "See the manual's Troubleshooting page.")
        return
    if tools is None:
        yield Check("network", "skip", f"{image} has no python3 or busybox.", _GIVE_AN_IMAGE)
        return
    try:
        for check in await _traffic(image, tools):
            yield check
    except SandboxError as error:
        fix = (
            "Offline sandboxes work. For networks, see `network tools` "
            "and the manual's Troubleshooting page."
        )
        yield Check("network", "fail", error.problem, fix)


async def _find_tools(box: Sandbox) -> _Tools | None:
    for tools in _TOOLS:
        if (await box.exec(tools.check, timeout=60)).success:
            return tools
    return None


async def _memory_limit(box: Sandbox) -> Check:
    for file in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError):
            if (await box.read_file(f"/sys/fs/cgroup/{file}")).strip() == str(_MEMORY_LIMIT):
                return Check("memory limit", "ok", "the kernel has the limit that was asked for")
    detail = "Podman accepted a limit that the sandbox's cgroup does not show."
    return Check("memory limit", "warn", detail, "See Limits on the manual's Troubleshooting page.")


async def _traffic(image: str, tools: _Tools) -> list[Check]:
    """Two services of one sample must meet. Another sample must not reach them."""
    word = os.urandom(8).hex()
    service = {"image": image.replace("$", "$$"), "init": True, "user": "0"}
    idle = service | {"entrypoint": ["sleep", "600"]}
    server = service | {"entrypoint": [part.replace("$", "$$") for part in (*tools.serve, word)]}

    async def hears(box: Sandbox, host: str) -> bool:
        with contextlib.suppress(CommandTimeoutError):
            return word in (await box.exec([*tools.fetch, host], timeout=5)).stdout
        return False

    async def hears_soon(box: Sandbox, host: str) -> bool:
        deadline = time.monotonic() + _PATIENCE
        while not (heard := await hears(box, host)) and time.monotonic() < deadline:
            await asyncio.sleep(0.2)
        return heard

    async with Sandbox({"services": {"default": idle, "target": server}}) as pair:
        address = await _address(pair.service("target"))
        if not await hears_soon(pair, address):
            return [Check("network", "fail", "One service cannot reach another.", _FIREWALL)]
        checks = [Check("network", "ok", "one service reached another")]
        if await hears_soon(pair, "target"):
            checks.append(Check("name lookup", "ok", "one service found another by name"))
        else:
            fix = "Install aardvark-dns, and let UDP port 53 in from podman* interfaces."
            checks.append(Check("name lookup", "fail", "A service's name does not resolve.", fix))
        async with Sandbox({"services": {"default": idle}}) as stranger:
            crossed = await hears(stranger, address)
    if crossed:
        fix = "Update Podman and netavark, and until then run with --max-sandboxes 1."
        return [*checks, Check("isolation", "fail", "One sample reached another's service.", fix)]
    return [*checks, Check("isolation", "ok", "one sample could not reach another")]


async def _address(box: Sandbox) -> str:
    """Podman gives the container's own name in its hosts file."""
    hosts, name = await box.read_file("/etc/hosts"), (await box.read_file("/etc/hostname")).strip()
    found = re.search(rf"^([\d.]+)\s.*\b{re.escape(name)}\b", hosts, re.MULTILINE)
    if found is None:
        raise SandboxError("A service on a network was given no address.")
    return found[1]
