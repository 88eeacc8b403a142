"""Answers one service's lookups, at Docker's address in its own namespace.

Which socket a query comes to says who asks, so no service can pose as another.
"""

import asyncio
import contextlib
import ipaddress
import re
import socket
from typing import Any

import dns.resolver

from ..._egress.gate import Gate
from ..._egress.lookups import LONGEST_QUERY, Query, parse_query
from ..._model.allow_list import as_address
from ..._runtime.tasks import Tasks
from .layout import RESOLVER, Layout
from .namespaces import Namespace
from .pacing import Pace

_PORT = 53
_SERVER_SECONDS = 2.0
_MOST_PASSED_ON = 64
_MOST_REMEMBERED = 256
_ANSWER_SECONDS, _RECALL_SECONDS = 0.0005, 0.000025
_LARGEST_DATAGRAM = 65535


class NameServer:
    def __init__(self, service: str, layout: Layout, namespace: Namespace, gate: Gate) -> None:
        self._service, self._namespace, self._gate = service, namespace, gate
        self._member = member = layout.members[service]
        self._addresses: dict[str, list[str]] = {}
        self._names: dict[str, str] = {}
        for own in member.interfaces:  # as under Docker, the first network that has a name wins
            found: dict[str, list[str]] = {}
            for other in layout.members.values():
                for peer in (each for each in other.interfaces if each.network == own.network):
                    for name in peer.names:
                        found.setdefault(name, []).extend(peer.bare_addresses)
                    if peer.names:
                        self._names |= dict.fromkeys(peer.bare_addresses, peer.names[0])
            self._addresses = found | self._addresses
        self._subnets = [
            ipaddress.ip_interface(address).network
            for each in member.interfaces
            for address in each.addresses
        ]
        self._services = {name.lower() for name in layout.members}
        self.is_online = member.reach == "online"
        self._passing_on = Tasks()
        # Without their ids. A script may look a service up for each of a million requests.
        self._given: dict[bytes, bytes] = {}

    async def listen(self) -> None:
        self._socket = await self._namespace.socket(socket.SOCK_DGRAM)
        # So that the service can run a name server of its own, on all addresses.
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._socket.bind((RESOLVER, _PORT))

    async def serve(self, pace: Pace) -> None:
        loop = asyncio.get_running_loop()
        while True:
            cost = _RECALL_SECONDS
            with contextlib.suppress(OSError):  # root there can take the address away
                data, asker = await loop.sock_recvfrom(self._socket, LONGEST_QUERY + 1)
                if known := self._given.get(data[2:]):
                    self._socket.sendto(data[:2] + known, asker)
                else:
                    cost = _ANSWER_SECONDS
                    if query := parse_query(data):
                        self._answer(query, data, asker)
            await pace.after(cost)

    def _answer(self, query: Query, data: bytes, asker: Any) -> None:
        if answer := self._own_answer(query):
            if query.name in self._addresses and len(self._given) < _MOST_REMEMBERED:
                self._given[data[2:]] = answer[2:]
            self._socket.sendto(answer, asker)
        elif len(self._passing_on) < _MOST_PASSED_ON:
            self._passing_on.start(self._pass_on(query, data, asker))

    def _own_answer(self, query: Query) -> bytes | None:
        """None if another server is to be asked."""
        name, address, gate = query.name, query.address, self._gate
        if name in self._addresses:
            return query.with_addresses(self._addresses[name])
        if address and (known := self._names.get(address) or gate.name_at(address)):
            return query.with_name(known)
        is_filtered = self._member.reach == "filtered" and name not in self._services
        if is_filtered and (stand_in := gate.stand_in_for(name)):
            return query.with_addresses([stand_in])
        if self.is_online or self._own_servers():
            return None
        # Programs ask these by themselves, as apt does for _http._tcp. before each host.
        about = re.sub(r"^_[a-z]+\._tcp\.", "", name)
        is_routine = (
            self._is_near(address) if address else is_filtered and gate.allowed.ports_of(about)
        )
        if not is_routine:
            gate.tally.add(self._service, name, None, allowed=False)
        return query.unknown()

    def _is_near(self, text: str) -> bool:
        address = as_address(text)
        return bool(address and (address.is_loopback or any(address in n for n in self._subnets)))

    def _own_servers(self) -> list[str]:
        """Those of its `dns` that it can reach."""
        usable = (each for each in self._member.dns if ":" not in each and each != RESOLVER)
        return [each for each in usable if self.is_online or self._is_near(each)]

    async def _pass_on(self, query: Query, data: bytes, asker: Any) -> None:
        answer = query.failed()
        own = self._own_servers()
        for server in own or _hosts_servers():
            with contextlib.suppress(OSError):
                answer = await self._ask(server, data, from_inside=bool(own))
                break
        self._socket.sendto(answer, asker)

    async def _ask(self, server: str, data: bytes, *, from_inside: bool) -> bytes:
        loop = asyncio.get_running_loop()
        family = socket.AF_INET6 if ":" in server else socket.AF_INET
        with (
            await self._namespace.socket(socket.SOCK_DGRAM)
            if from_inside
            else socket.socket(family, socket.SOCK_DGRAM)
        ) as asking:
            asking.setblocking(False)
            async with asyncio.timeout(_SERVER_SECONDS):
                await loop.sock_connect(asking, (server, _PORT))
                await loop.sock_sendall(asking, data)
                return await loop.sock_recv(asking, _LARGEST_DATAGRAM)


def _hosts_servers() -> list[str]:
    try:
        return [str(each) for each in dns.resolver.get_default_resolver().nameservers]
    except dns.resolver.NoResolverConfiguration:
        return []
