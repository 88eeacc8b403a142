"""The way out for a service that is online with no allow-list: pasta or slirp4netns."""

import asyncio
import os
import shutil
from pathlib import Path

from ..._errors import StartupError, UnsupportedError
from ..._runtime.processes import Child
from .namespaces import Namespace

_DEVICE = "/dev/net/tun"
_INTERFACE = "uplink0"
# The namespace is its input, since root's pasta gives up the right to look at other processes.
_NAMESPACE = "/proc/self/fd/0"
_START_SECONDS = 30.0
_INSTEAD = (
    'With allow_hosts=["*"] in the config, or DASH_SANDBOXES_ALLOW_HOSTS="*", it reaches every '
    "name on ports 80 and 443 without that."
)


def require_uplink(service: str) -> str:
    """The program's path."""
    program = shutil.which("pasta") or shutil.which("slirp4netns")
    if program and os.access(_DEVICE, os.R_OK | os.W_OK):
        return program
    lack = f"access to {_DEVICE}" if program else "pasta or slirp4netns"
    raise UnsupportedError(
        f"Service {service!r} is to be online, and that needs {lack} on {os.uname().nodename}.",
        remedy=f'{_INSTEAD} If it needs no network, set network="none".',
    )


def _command(program: str) -> list[str]:
    """Neither may lead to the host's loopback, or pass ports between it and the service."""
    if Path(program).name == "slirp4netns":
        options = ("--configure", "--mtu=65520", "--disable-host-loopback", "--netns-type=path")
        return [program, *options, _NAMESPACE, _INTERFACE]
    return [
        *(program, "--foreground", "--quiet", "--config-net", "--ipv4-only", "--no-map-gw"),
        *("--address=10.0.2.100", "--netmask=24", "--gateway=10.0.2.2", "--runas=0:0"),
        *(f"--{kind}=none" for kind in ("tcp-ports", "udp-ports", "tcp-ns", "udp-ns")),
        *(f"--ns-ifname={_INTERFACE}", "--no-netns-quit", f"--netns={_NAMESPACE}"),
    ]


async def start(program: str, namespace: Namespace) -> Child:
    return await Child.start(_command(program), stdin=namespace.descriptor)


async def until_up(service: str, uplink: Child, namespace: Namespace) -> None:
    def has_route_out() -> bool:
        return f"{_INTERFACE}\t00000000" in Path("/proc/thread-self/net/route").read_text()

    deadline = asyncio.get_running_loop().time() + _START_SECONDS
    while not await namespace.run(has_route_out):
        if asyncio.get_running_loop().time() > deadline:
            await uplink.end()
        if await uplink.exits_within(0.005):
            said = (await uplink.result()).error_text
            raise StartupError(
                f"Service {service!r} could not be put online: {said}",
                service=service,
                remedy=_INSTEAD,
            )
