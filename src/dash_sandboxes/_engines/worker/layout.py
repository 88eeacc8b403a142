"""A project's networks as bridges, addresses and names. It is the same for each sample."""

import ipaddress
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from ..._errors import ConfigError
from ..._model import reach
from ..._model.allow_list import STAND_INS, AllowList, Range
from ..._model.project import Network, Port, Project, Service, Subnet

# Each sample has namespaces of its own, so all can have the same. Small ones hide few real hosts.
_FREE_RANGES = {4: ("172.18.0.0/15", 24), 6: ("fd64:6173:6800::/48", 64)}
RESOLVER = "127.0.0.11"
# What `host-gateway` stands for: an address that is never given to a name.
NOWHERE = str(STAND_INS[-2])


@dataclass(frozen=True)
class Bridge:
    # With its prefix. Only a bridge that leads to the gateway has one.
    gateway: str | None
    mtu: int | None


@dataclass(frozen=True)
class Interface:
    network: str
    addresses: tuple[str, ...]  # with their prefixes, IPv4 first
    names: tuple[str, ...]
    mac_address: str | None
    is_internal: bool

    @property
    def bare_addresses(self) -> list[str]:
        return [each.partition("/")[0] for each in self.addresses]


@dataclass(frozen=True)
class Member:
    """A service that has a network namespace of its own."""

    reach: reach.Reach
    interfaces: tuple[Interface, ...]
    ports: tuple[Port, ...]
    dns: tuple[str, ...]

    @property
    def addresses(self) -> list[str]:
        return [address for each in self.interfaces for address in each.bare_addresses]

    @property
    def outer_interface(self) -> Interface | None:
        return next((each for each in self.interfaces if not each.is_internal), None)


@dataclass(frozen=True)
class Layout:
    bridges: dict[str, Bridge]
    members: dict[str, Member]
    allow_hosts: tuple[str, ...]
    # A service of the sample may be gone for a moment, and come back.
    restarts: bool


def lay_out(project: Project, services: list[Service]) -> Layout:
    """`services` are those that are to have a namespace of ours."""
    keys = list(dict.fromkeys(key for each in services for key in reach.attachments(each)))
    networks = {key: reach.network_of(project, key) for key in keys}
    taken = [_range(subnet.subnet) for each in networks.values() for subnet in each.subnets]
    # An allowed address must not seem to be a neighbour's, unless all are allowed.
    listed = [
        each for each, _ in AllowList(project.allow_hosts or ()).ranges if each.prefixlen > 15
    ]
    pools = {key: _Pool(key, each, services, taken, listed) for key, each in networks.items()}
    members = {each.name: _member(project, each, pools) for each in services}
    bridges = {}
    for key, network in networks.items():
        leads_out = project.allow_hosts is not None and not network.internal
        mtus = map(int, reach.mtus_of(network))
        bridges[key] = Bridge(pools[key].gateway if leads_out else None, next(mtus, None))
    restarts = any(each.restart != "no" for each in project.services.values())
    return Layout(bridges, members, project.allow_hosts or (), restarts)


def _member(project: Project, service: Service, pools: dict[str, "_Pool"]) -> Member:
    interfaces = []
    for key, attachment in reach.attachments(service).items():
        fixed = {4: attachment.ipv4_address, 6: attachment.ipv6_address}
        interface = Interface(
            network=key,
            addresses=pools[key].take(fixed),
            names=tuple(dict.fromkeys(map(str.lower, reach.names_on(service, key)))),
            mac_address=attachment.mac_address,
            is_internal=reach.network_of(project, key).internal,
        )
        interfaces.append(interface)
    kind = reach.reach_of(project, service)
    # Docker publishes nothing from internal networks, so samples do not contend for the ports.
    ports = service.ports if kind in ("filtered", "online") else ()
    return Member(kind, tuple(interfaces), ports, service.dns)


def _range(text: str) -> Range:
    return ipaddress.ip_network(text, strict=False)


class _Pool:
    """The addresses of one network."""

    def __init__(
        self,
        key: str,
        network: Network,
        services: list[Service],
        taken: list[Range],
        listed: list[Range],
    ) -> None:
        self._key = key
        self._subnets: dict[int, list[Subnet]] = {}
        has_ipv6 = network.enable_ipv6 or any(":" in each.subnet for each in network.subnets)
        for version in (4, 6) if has_ipv6 else (4,):
            given = [each for each in network.subnets if _range(each.subnet).version == version]
            self._subnets[version] = given or [self._free_subnet(version, taken, listed)]
        self._ranges = [_range(each.subnet) for own in self._subnets.values() for each in own]
        places = [reach.attachments(each).get(key) for each in services]
        fixed = [a for each in places if each for a in (each.ipv4_address, each.ipv6_address) if a]
        gateways = [_gateway(each) for own in self._subnets.values() for each in own]
        self._used: set[object] = set()
        for address in map(ipaddress.ip_address, (*gateways, *fixed)):
            if address in self._used:
                raise ConfigError(
                    f"The address {address} is taken twice on network {key!r}.",
                    remedy="Give each service its own. The subnet's first is the gateway's.",
                )
            self._used.add(address)
        self.gateway = self._with_prefix(gateways[0])

    def _free_subnet(self, version: int, taken: list[Range], listed: list[Range]) -> Subnet:
        whole, prefix = _FREE_RANGES[version]
        for base in (whole, "10.89.0.0/16") if version == 4 else (whole,):
            for each in _range(base).subnets(new_prefix=prefix):
                if not any(each.overlaps(other) for other in (*taken, *listed)):
                    taken.append(each)
                    return Subnet(subnet=str(each))
        raise ConfigError(
            f"No subnet is left for network {self._key!r}.", remedy="Give it one under `ipam`."
        )

    def take(self, fixed: dict[int, str | None]) -> tuple[str, ...]:
        return tuple(self._with_prefix(fixed[each] or self._next(each)) for each in self._subnets)

    def _next(self, version: int) -> str:
        for address in itertools.chain.from_iterable(map(_hosts, self._subnets[version])):
            if address not in self._used:
                self._used.add(address)
                return str(address)
        raise ConfigError(
            f"Network {self._key!r} has too few addresses.", remedy="Give it a larger subnet."
        )

    def _with_prefix(self, text: str) -> str:
        address = ipaddress.ip_address(text)
        holder = next((each for each in self._ranges if address in each), None)
        if holder is None:
            raise ConfigError(
                f"The address {address} is in no subnet of network {self._key!r}.",
                remedy="Correct it, or the network's `ipam`.",
            )
        return f"{address}/{holder.prefixlen}"


def _gateway(subnet: Subnet) -> str:
    return subnet.gateway or str(next(iter(_range(subnet.subnet).hosts())))


def _hosts(subnet: Subnet) -> Iterator[object]:
    whole = _range(subnet.subnet)
    ends = (whole.network_address, whole.broadcast_address)
    return (each for each in _range(subnet.ip_range or subnet.subnet) if each not in ends)
