"""Ports on the host that lead to a service."""

import asyncio
import contextlib
import errno
import socket
from typing import Any

from ..._egress.lines import SocketLine, connect, join
from ..._errors import StartupError
from ..._model.engine import PublishedPort
from ..._model.project import Port
from ..._runtime.tasks import Tasks
from .namespaces import Namespace

_KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}
_LARGEST_DATAGRAM = 65535
_IDLE_SECONDS = 90.0
_REMEDIES = {
    errno.EADDRINUSE: "A published host port is taken. Samples cannot share it: remove it, or run "
    "with --max-sandboxes 1.",
    errno.EACCES: "Only root can publish a low port on the host. Remove `ports`, which services do "
    "not need to reach each other, or give a host port of 1024 or more.",
}


def publish(service: str, port: Port, inside: Namespace, at: str, tasks: Tasks) -> PublishedPort:
    """`at` is the service's address."""
    host_ip, target = (port.host_ip or "0.0.0.0").strip("[]"), (at, port.target)
    try:
        if port.protocol not in _KINDS:
            raise OSError(errno.EPROTONOSUPPORT, "only TCP and UDP can be")
        family = socket.AF_INET6 if ":" in host_ip else socket.AF_INET
        outer = socket.socket(family, _KINDS[port.protocol])
        outer.setblocking(False)
        outer.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, port.protocol == "tcp")
        outer.bind((host_ip, int(port.published or 0)))
        if port.protocol == "tcp":
            outer.listen(socket.SOMAXCONN)
    except OSError as error:
        raise StartupError(
            f"Service {service!r} cannot publish port {port.target}/{port.protocol} at "
            f"{host_ip}:{port.published or 0}: {error.strerror}.",
            service=service,
            remedy=_REMEDIES.get(error.errno or 0, "Correct the service's `ports`."),
        ) from error
    serve = _serve_tcp if port.protocol == "tcp" else _serve_udp
    tasks.start(serve(outer, inside, target, tasks))
    return PublishedPort(
        container_port=port.target,
        protocol=port.protocol,
        host_ip=host_ip,
        host_port=outer.getsockname()[1],
    )


async def _serve_tcp(
    outer: socket.socket, inside: Namespace, target: tuple[str, int], tasks: Tasks
) -> None:
    async def carry(client: SocketLine) -> None:
        try:
            await join(client, await connect(await inside.socket(socket.SOCK_STREAM), target))
        except OSError:
            client.close(reset=True)

    while True:
        with contextlib.suppress(OSError):
            accepted, _ = await asyncio.get_running_loop().sock_accept(outer)
            tasks.start(carry(SocketLine(accepted)))
        await asyncio.sleep(0)


async def _serve_udp(
    outer: socket.socket, inside: Namespace, target: tuple[str, int], tasks: Tasks
) -> None:
    loop, clients = asyncio.get_running_loop(), dict[Any, socket.socket]()

    async def carry_answers(client: Any) -> None:
        with contextlib.suppress(OSError):
            while True:
                async with asyncio.timeout(_IDLE_SECONDS):
                    outer.sendto(await loop.sock_recv(clients[client], _LARGEST_DATAGRAM), client)
                await asyncio.sleep(0)
        clients.pop(client).close()

    while True:
        with contextlib.suppress(OSError):
            data, client = await loop.sock_recvfrom(outer, _LARGEST_DATAGRAM)
            if client not in clients:
                clients[client] = await inside.socket(socket.SOCK_DGRAM)
                tasks.start(carry_answers(client))
                clients[client].connect(target)
            clients[client].send(data)
        await asyncio.sleep(0)
