"""Where filtered services' connections arrive: a listener for each allowed port, on all addresses.

The kernel refuses the other ports by itself. Raw sockets see those attempts, for the record.
"""

import asyncio
import contextlib
import ctypes
import ipaddress
import socket
import struct
from collections.abc import Callable, Coroutine
from typing import Any

from ..._egress.gate import Gate
from ..._egress.lines import SocketLine
from .layout import Layout
from .namespaces import Namespace
from .pacing import Pace

_ATTACH_FILTER = 26
_HEADERS = 64
_CONNECTION_SECONDS, _PACKET_SECONDS = 0.001, 0.00005
# Classic BPF: (code, jump if true, jump if false, constant). It keeps a connection's first packet.
_ONLY_SYN = (
    (0xB1, 0, 0, 0),  # X = the length of the IP header
    (0x50, 0, 0, 13),  # A = TCP's flags
    (0x54, 0, 0, 0x12),  # A &= SYN | ACK
    (0x15, 0, 1, 0x02),  # if A == SYN
    (0x06, 0, 0, _HEADERS),  # keep its headers
    (0x06, 0, 0, 0),  # else drop it
)

# Starts a task that is to run until it is cancelled.
Serve = Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]


class Doors:
    def __init__(self, layout: Layout, namespace: Namespace, gate: Gate, serve: Serve) -> None:
        self._namespace, self._gate, self._serve = namespace, gate, serve
        self._services = {
            interface.bare_addresses[0]: name
            for name, member in layout.members.items()
            for interface in member.interfaces
        }
        self._broadcasts = {"255.255.255.255"} | {
            str(ipaddress.ip_interface(each.gateway).network.broadcast_address)
            for each in layout.bridges.values()
            if each.gateway
        }
        self._listening: dict[int, asyncio.Task[None]] = {}
        self._watched: list[socket.socket] = []
        self._pace = Pace()

    async def watch(self) -> None:
        for protocol in (socket.IPPROTO_TCP, socket.IPPROTO_UDP):
            raw = await self._namespace.socket(socket.SOCK_RAW, protocol)
            if protocol == socket.IPPROTO_TCP:
                code = b"".join(struct.pack("HBBI", *step) for step in _ONLY_SYN)
                held = ctypes.create_string_buffer(code)
                program = struct.pack("HP", len(_ONLY_SYN), ctypes.addressof(held))
                raw.setsockopt(socket.SOL_SOCKET, _ATTACH_FILTER, program)
            self._watched.append(raw)
            self._serve(self._note_attempts(raw))

    async def open_allowed_ports(self) -> None:
        wanted = self._gate.allowed.ports
        if ending := [self._listening.pop(port) for port in self._listening.keys() - wanted]:
            for task in ending:
                task.cancel()
            await asyncio.wait(ending)
        for port in wanted - self._listening.keys():
            listener = await self._namespace.socket(socket.SOCK_STREAM)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(("0.0.0.0", port))
            listener.listen(socket.SOMAXCONN)
            self._listening[port] = self._serve(self._accept(listener))
            self._listening[port].add_done_callback(lambda _, done=listener: done.close())  # type: ignore[misc]

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            with contextlib.suppress(OSError):
                accepted, (source, _) = await asyncio.get_running_loop().sock_accept(listener)
                # Root may have given its service another address.
                service = self._services.get(source, "")
                self._gate.admit(service, SocketLine(accepted), *accepted.getsockname())
            await self._pace.after(_CONNECTION_SECONDS)

    async def _note_attempts(self, raw: socket.socket) -> None:
        pace = Pace()
        while True:
            with contextlib.suppress(OSError):
                self._note(raw, await asyncio.get_running_loop().sock_recv(raw, _HEADERS))
            await pace.after(_PACKET_SECONDS)

    def catch_up(self) -> None:
        """Note the attempts that are waiting, before the record is read or the ports change."""
        for raw in self._watched:
            with contextlib.suppress(OSError):
                for _ in range(1024):
                    self._note(raw, raw.recv(_HEADERS))

    def _note(self, raw: socket.socket, packet: bytes) -> None:
        start = (packet[0] & 0xF) * 4
        source, address = socket.inet_ntoa(packet[12:16]), socket.inet_ntoa(packet[16:20])
        port = int.from_bytes(packet[start + 2 : start + 4])
        is_accepted = raw.proto == socket.IPPROTO_TCP and port in self._listening
        if not is_accepted and address not in self._broadcasts:
            self._gate.note_refusal(self._services.get(source, ""), address, port)
