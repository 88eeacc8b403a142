"""Each sample's networks, and the flags that put a container on them."""

import os
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from ..._errors import UnsupportedError
from ..._model.project import Attachment, Network, Port, Project, Service
from ..._model.reach import BRIDGE, attachments, mtus_of, names_on, network_of, wants_host_gateway
from ..._runtime.logs import not_enforced
from ..._runtime.paths import read_if_there
from ..name_files import DOCKERS_HOSTS
from ..sysctls import sysctl
from .client import Podman, csv_field
from .host import Host
from .names import Names

FORWARDER = ".forwarding"
_HELPER_FOLDERS = ("/usr/local/libexec", "/usr/local/lib", "/usr/libexec", "/usr/lib")
_DOCKERS_HOSTS = [(name, address) for address, names in DOCKERS_HOSTS for name in names]


class Place(NamedTuple):
    """Where a container is on the network."""

    flags: list[str]
    hosts: list[tuple[str, str]]  # names and addresses for its hosts file
    gateway: str  # what `host-gateway` stands for


def to_create(project: Project) -> dict[str, Network]:
    networks = {key: network for key, network in project.networks.items() if not network.external}
    if any(attachments(service).keys() == {BRIDGE} for service in project.services.values()):
        networks[BRIDGE] = Network()
    return networks


def create_flags(key: str, network: Network, host: Host) -> list[str]:
    # Unlike Docker's, Podman's networks can reach each other unless told otherwise. "true" keeps
    # this one from others that are isolated too, and "strict" from all of them.
    flags = [f"--opt=isolate={'strict' if _netavark_version(host) >= (1, 7) else 'true'}"]
    switches = {"internal": network.internal, "ipv6": network.enable_ipv6}
    switches["disable-dns"] = key == BRIDGE
    flags += [f"--{name}" for name, on in switches.items() if on]
    # Podman pairs these flags by their order, so subnets that have more of them go first.
    for subnet in sorted(network.subnets, key=lambda each: (not each.gateway, not each.ip_range)):
        parts = {"subnet": subnet.subnet, "gateway": subnet.gateway, "ip-range": subnet.ip_range}
        flags += [f"--{name}={value}" for name, value in parts.items() if value]
    return flags + [f"--opt=mtu={value}" for value in mtus_of(network)]


def _netavark_version(host: Host) -> tuple[int, ...]:
    """Empty for another backend, and before Podman 4.6, which does not say."""
    text = host.info["host"].get("networkBackendInfo", {}).get("version", "")
    return tuple(map(int, re.findall(r"\d+", text))) if "netavark" in text else ()


def forwarding_service(project: Project, host: Host) -> Service | None:
    """An idle service that must be online before any `internal` network comes up, if one is needed.

    All that closes an internal network is that forwarding is off on its bridge. Netavark turns
    forwarding on for the first network that is not internal, and the kernel then does so for every
    bridge that exists. Version 1.4 does it before any bridge, and rootful it may be done already.
    Rootless networks are in a namespace that lasts only while a container uses it.
    """
    if not any(network.internal for network in project.networks.values()):
        return None
    if _netavark_version(host) < (1, 5):
        return None
    is_forwarding = sysctl("net.ipv4.ip_forward") == "1"
    if is_forwarding and not (host.rootless or host.remote):
        return None
    return Service(
        name=FORWARDER,
        idle=True,
        entrypoint=(),
        user="0",
        working_dir="/",
        cap_drop=("ALL",),
        network_mode="bridge",
    )


def check(project: Project, host: Host, *, are_ours: bool) -> None:
    if not are_ours:
        check_name_lookup(project, host)
    for service in project.services.values():
        for key, attachment in attachments(service).items():
            if "," in "".join(_attachment_options(service, key, attachment)):
                raise UnsupportedError(
                    f"Service {service.name!r} has a network name that holds a comma."
                )
        warn_of_unused_hosts(service)


def warn_of_unused_hosts(service: Service) -> None:
    if service.extra_hosts and _shares_a_network(service):
        not_enforced(
            f"`extra_hosts` of service {service.name!r} has no effect, because it shares "
            "another container's network and hosts file. Put the entries on that one."
        )


def _shares_a_network(service: Service) -> bool:
    return (service.network_mode or "").startswith(("service:", "container:"))


def check_name_lookup(project: Project, host: Host) -> None:
    """Podman starts containers without a word when it has nothing to serve their names."""
    for key, network in project.networks.items():
        members = [service for service in project.services.values() if key in service.networks]
        if len(members) < 2:
            continue
        for service in members:
            if service.dns and (host.version < (4, 4) or host.network_backend != "netavark"):
                raise UnsupportedError(
                    f"With `dns`, this Podman would leave service {service.name!r} unable to find "
                    "the others by name.",
                    remedy="Remove `dns`, or use Podman 4.4 or later with netavark.",
                )
        if host.network_backend == "netavark":
            works = _has_aardvark(host)
        else:
            works = not network.internal and (host.remote or _has_helper("cni/dnsname"))
        if not works:
            raise UnsupportedError(
                f"The services on network {key!r} could not find each other by name with this "
                f"Podman, whose network backend is {host.network_backend}.",
                remedy="Install netavark and aardvark-dns; if `podman info` then still shows cni, "
                'set network_backend = "netavark" under [network] in containers.conf.',
            )


def _has_aardvark(host: Host) -> bool:
    if details := host.info["host"].get("networkBackendInfo"):
        return bool(details.get("dns", {}).get("path"))
    if host.remote or os.environ.get("CONTAINERS_HELPER_BINARY_DIR"):
        return True
    return _has_helper("podman/aardvark-dns") or bool(host.engine_settings["helper_binaries_dir"])


def _has_helper(path: str) -> bool:
    return any(Path(folder, path).exists() for folder in _HELPER_FOLDERS) or (
        Path("/opt/cni/bin", Path(path).name).exists()
    )


async def flags(service: Service, names: Names, host: Host, ours: Place | None = None) -> list[str]:
    found, own_hosts, gateway = ours or await _place(service, names, host)
    if not _shares_a_network(service):
        # A remote server adds its own hosts file, and localhost must not be there twice.
        usual = [each for each in _DOCKERS_HOSTS if each[0] != "localhost" or not host.remote]
        found += [
            f"--add-host={name}:{gateway if address == 'host-gateway' else address.strip('[]')}"
            for name, address in (*usual, *service.extra_hosts, *own_hosts)
        ]
    sysctls = sysctls_of(service, host).items()
    return found + [f"--sysctl={csv_field(f'{name}={value}')}" for name, value in sysctls]


async def _place(service: Service, names: Names, host: Host) -> Place:
    found = []
    for key, attachment in attachments(service).items():
        place = ",".join(_attachment_options(service, key, attachment))
        found.append(f"--network={names.network(key)}{':' if place else ''}{place}")
    found = found or [f"--network={names.namespace(service.network_mode or 'none')}"]
    # Docker publishes nothing from internal networks, so samples do not contend for the ports.
    if not all(network_of(names.project, key).internal for key in attachments(service)):
        found += [f"--publish={_publication(port)}" for port in service.ports]
    if service.network_mode != "none":
        found += [f"--dns={server}" for server in service.dns]
        domains, options = _search(service, host)
        found += [f"--dns-search={domain}" for domain in domains]
        found += [f"--dns-option={option}" for option in options]
    has_use = wants_host_gateway(service) and not _shares_a_network(service)
    return Place(found, [], await _gateway(service, names, host) if has_use else "")


# Podman refuses any other.
_DOMAIN = re.compile(r"(?i)[a-z0-9][a-z0-9.-]*")


def _search(service: Service, host: Host) -> tuple[Sequence[str], Sequence[str]]:
    """The resolver's domains and options. Podman's own domain would be part of every peer's name.

    Docker has the host's domains, and tries a name as it is first, so that a peer's wins.
    """
    domains, options = service.dns_search, service.dns_opt
    if host.remote or host.network_backend != "netavark" or not {*attachments(service)} - {BRIDGE}:
        return domains, options
    text = re.sub("[#;].*", "", read_if_there("/etc/resolv.conf"))
    lines = [line.split() for line in text.splitlines()]
    hosts = {words[0]: tuple(words[1:]) for words in lines if words}
    domains = domains or tuple(each for each in hosts.get("search", ()) if _DOMAIN.fullmatch(each))
    options = options or hosts.get("options", ())
    if not any(option.startswith("ndots:") for option in options):
        options = (*options, "ndots:0")
    return domains or (".",), options


def is_published(service: Service) -> bool:
    return bool(service.ports and attachments(service))


def _attachment_options(service: Service, key: str, attachment: Attachment) -> list[str]:
    options = [f"alias={alias}" for alias in dict.fromkeys(names_on(service, key))]
    addresses = {
        "ip": attachment.ipv4_address,
        "ip6": attachment.ipv6_address,
        "mac": attachment.mac_address,
    }
    return options + [f"{name}={value}" for name, value in addresses.items() if value]


def _publication(port: Port) -> str:
    address = f"[{port.host_ip}]" if ":" in (port.host_ip or "") else port.host_ip
    published = "" if port.published in (None, "0") else port.published
    host_side = f"{address}:{published}:" if address else f"{published}:" if published else ""
    return f"{host_side}{port.target}/{port.protocol}"


def sysctls_of(service: Service, host: Host) -> dict[str, str]:
    sysctls = {}
    # Docker lets any user listen on a low port, and ping.
    if service.network_mode == "none" or attachments(service):
        sysctls["net.ipv4.ip_unprivileged_port_start"] = "0"
        if service.has_usual_ids:
            sysctls["net.ipv4.ping_group_range"] = _every_group(host)
    return {**sysctls, **service.sysctls}


def _every_group(host: Host) -> str:
    """The kernel takes only groups that the account has, and orders them by the host's numbers."""
    if not host.rootless:
        return "0 2147483647"
    ends = [
        (each["host_id"] + step, each["container_id"] + step)
        for each in host.id_ranges("gidmap")
        for step in (0, each["size"] - 1)
    ]
    # An account's own group, which is root's inside, may come after its subordinate ones.
    _, last = max((end for end in ends if end[1]), default=(0, 0))
    _, first = min((end for end in ends if end[1] <= last), default=(0, 0))
    return f"{first} {last}"


async def _gateway(service: Service, names: Names, host: Host) -> str:
    """The host's address as this service sees it. Podman finds it by itself from 5.3 on."""
    keys = sorted(attachments(service), key=lambda key: network_of(names.project, key).internal)
    if not keys:
        return "127.0.0.1"
    if host.version >= (5, 3):
        return "host-gateway"
    if host.rootless and not host.remote:
        # A rootless bridge ends in a namespace of Podman's, not on the host.
        return own_address(host)
    return await Podman().gateway(names.network(keys[0]))


def own_address(host: Host | None = None) -> str:
    """Under `host`, pasta takes the main interface's addresses, so those do not lead out."""
    helper = host.info["host"].get("rootlessNetworkCmd") if host else None
    uses_pasta = host and host.version >= (5,) and helper in (None, "pasta")
    taken = _main_interface() if uses_pasta else None
    for interface, addresses in psutil.net_if_addrs().items():
        for each in addresses if interface != taken else ():
            if each.family == socket.AF_INET and not each.address.startswith("127."):
                return each.address
    endpoints = "the config's `endpoints` to reach a service on the host."
    if host and taken:
        raise UnsupportedError(
            f"`host-gateway` cannot reach this host under rootless Podman {host.version_text}: "
            f"its only address is that of {taken}, which pasta takes for the containers' own.",
            remedy=f"Use Podman 5.3 or later, or {endpoints}",
        )
    raise UnsupportedError(
        "`host-gateway` needs an address of this host other than loopback, and it has none.",
        remedy=f"Use {endpoints}",
    )


def _main_interface() -> str | None:
    """The one with the first default route, or else with the first route."""
    routes = [line.split() for line in read_if_there("/proc/net/route").splitlines()[1:]]
    routes.sort(key=lambda route: route[1] != "00000000")
    return routes[0][0] if routes else None
