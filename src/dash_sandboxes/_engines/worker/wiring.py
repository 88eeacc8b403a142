"""Builds a layout: a namespace for each service, and one for the gateway that holds the bridges.

The gateway's has no interface that leads out, and forwards nothing. So the networks are closed
with no firewall rule.
"""

import contextlib
import functools
import ipaddress
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from pyroute2 import IPRoute, NetlinkError

from .layout import Layout, Member
from .namespaces import Namespace

_LOOPBACK = 1
_LOCAL_TABLE, _MAIN_TABLE = 255, 254
_HOST_SCOPE, _LINK_SCOPE = 254, 253
_NO_DUPLICATE_CHECK = 0x02  # which would keep an IPv6 address from use for a second
_FIRST_INDEX = 100

_GATEWAY_SYSCTLS = {
    "ipv4/ip_forward": 0,
    **{
        name.format(each): value
        for each in ("all", "default")
        for name, value in {
            "ipv4/conf/{}/forwarding": 0,
            "ipv4/conf/{}/proxy_arp": 0,
            "ipv4/conf/{}/route_localnet": 0,
            # Every address is local here, but it must not claim a service's.
            "ipv4/conf/{}/arp_ignore": 1,
            # A service on one bridge cannot pose as one on another.
            "ipv4/conf/{}/rp_filter": 1,
            "ipv6/conf/{}/disable_ipv6": 1,
        }.items()
    },
    # An answer would make any host seem to be within reach.
    "ipv4/icmp_echo_ignore_all": 1,
    # Each refusal comes at once.
    "ipv4/icmp_ratemask": 0,
}


@dataclass(frozen=True)
class Wired:
    gateway: Namespace
    services: dict[str, Namespace]


async def wire(layout: Layout) -> Wired:
    gateway = await Namespace.make(_GATEWAY_SYSCTLS)
    services = {name: await Namespace.make(_sysctls(each)) for name, each in layout.members.items()}
    wired = Wired(gateway, services)
    await gateway.run(functools.partial(_wire_gateway, layout, wired))
    for name, member in layout.members.items():
        await services[name].run(functools.partial(_wire_service, layout, member))
    return wired


def _sysctls(member: Member) -> dict[str, int]:
    has_ipv6 = any(len(each.addresses) > 1 for each in member.interfaces)
    return {
        "ipv4/ip_unprivileged_port_start": 0,  # as under Docker
        "ipv6/conf/default/disable_ipv6": int(not has_ipv6),
    }


@contextlib.contextmanager
def _netlink() -> Iterator[IPRoute]:
    try:
        with IPRoute(groups=0) as netlink:
            netlink.link("set", index=_LOOPBACK, state="up")
            yield netlink
    except NetlinkError as error:
        raise OSError(*error.args[:2]) from error


def _wire_gateway(layout: Layout, wired: Wired) -> None:
    with _netlink() as netlink:
        indexes = {key: index for index, key in enumerate(layout.bridges, _FIRST_INDEX)}
        for key, bridge in layout.bridges.items():
            index, mtu = indexes[key], {"mtu": bridge.mtu} if bridge.mtu else {}
            # With no address of its own, a bridge's changes with the ports that it has.
            mac_address = f"02:42:00:00:{index >> 8:02x}:{index & 255:02x}"
            named = {"ifname": f"bridge{index}", "index": index, "address": mac_address}
            netlink.link("add", kind="bridge", state="up", **named, **mtu)
            if bridge.gateway:
                _add_address(netlink, index, bridge.gateway)
        for name, member in layout.members.items():
            for number, interface in enumerate(member.interfaces):
                bridge, index = layout.bridges[interface.network], indexes[interface.network]
                mtu = {"mtu": bridge.mtu} if bridge.mtu else {}
                peer = {"ifname": f"eth{number}", "net_ns_fd": wired.services[name].descriptor}
                ours = f"port{wired.services[name].descriptor}-{number}"
                netlink.link(
                    "add",
                    ifname=ours,
                    kind="veth",
                    peer=peer | mtu,
                    master=index,
                    state="up",
                    **mtu,
                )
                if bridge.gateway:
                    subnet = str(ipaddress.ip_interface(interface.addresses[0]).network)
                    where = {"oif": index, "scope": _LINK_SCOPE, "table": _LOCAL_TABLE}
                    netlink.route("replace", dst=subnet, **where)
        if any(bridge.gateway for bridge in layout.bridges.values()):
            # So one listener for each port takes the connections to every address.
            where = {"oif": _LOOPBACK, "scope": _HOST_SCOPE, "table": _LOCAL_TABLE}
            netlink.route("add", dst="0.0.0.0/0", type="local", **where)


def _wire_service(layout: Layout, member: Member) -> None:
    with _netlink() as netlink:
        for number, interface in enumerate(member.interfaces):
            index = socket.if_nametoindex(f"eth{number}")
            mac_address = {"address": interface.mac_address} if interface.mac_address else {}
            netlink.link("set", index=index, state="up", **mac_address)
            for address in interface.addresses:
                _add_address(netlink, index, address)
            gateway = layout.bridges[interface.network].gateway
            if gateway and interface is member.outer_interface:
                via = {"gateway": gateway.partition("/")[0], "oif": index, "flags": ["onlink"]}
                netlink.route("add", dst="0.0.0.0/0", **via)
                _fail_pings_at_once(netlink)


def _add_address(netlink: IPRoute, index: int, text: str) -> None:
    address = ipaddress.ip_interface(text)
    more = (
        {"broadcast": str(address.network.broadcast_address)}
        if address.version == 4
        else {"flags": _NO_DUPLICATE_CHECK}
    )
    prefix = address.network.prefixlen
    netlink.addr("add", index=index, address=str(address.ip), prefixlen=prefix, **more)


def _fail_pings_at_once(netlink: IPRoute) -> None:
    """Without these rules, which a kernel may lack, a ping to the outside only goes unanswered."""
    icmp = socket.IPPROTO_ICMP
    with contextlib.suppress(NetlinkError):
        netlink.rule("add", priority=100, ip_proto=icmp, table=_MAIN_TABLE, suppress_prefixlen=0)
        netlink.rule("add", priority=101, ip_proto=icmp, action="unreachable")
