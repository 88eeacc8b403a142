"""A service's networks and ports, and the project's networks."""

import ipaddress
from collections.abc import Iterator
from dataclasses import replace

from ..._model.project import Attachment, Network, Port, Service, Subnet
from ..nodes import Node, Report
from . import keys
from .documents import check_size
from .inputs import Scope
from .references import Definitions, external_name


def attachments(service: Node, definitions: Definitions, report: Report) -> dict[str, Attachment]:
    given = service.entries("networks")
    if "network_mode" in service:
        if given:
            report.error(service["network_mode"], "`networks` is given too.", "Keep one of them.")
        if service.get("mac_address"):
            report.error(service["mac_address"], "this needs a network.", "Remove `network_mode`.")
        return {}
    given = given or {"default": Node({})}
    found: dict[str, Attachment] = {}
    for name in sorted(given, key=lambda name: (-given[name].get("priority", 0), name)):
        definition = definitions.use("networks", name, given[name])
        _check_addresses(given[name], name, definition, report)
        fields = keys.ATTACHMENT.fields(given[name])
        if not found and service.get("mac_address"):
            fields.setdefault("mac_address", service.get("mac_address"))
        found[name] = Attachment(**fields)
    return found


def _check_addresses(attachment: Node, name: str, definition: Node, report: Report) -> None:
    if definition.incomplete or external_name(name, definition):
        return
    for key in ("ipv4_address", "ipv6_address"):
        address = attachment.get(key)
        if address and not any(
            ipaddress.ip_address(address) in ipaddress.ip_network(entry.get("subnet"), strict=False)
            for entry in definition.items("ipam.config")
        ):
            report.error(
                attachment[key],
                f"{attachment[key].shown} is in none of the network's subnets.",
                "Give the network an `ipam.config` with a `subnet` that holds it.",
            )


def network(name: str, node: Node, report: Report) -> Network:
    external = external_name(name, node)
    if node.get("name") and not external:
        report.warn(
            node["name"],
            "each sample gets a network of its own, where under Docker they would share this one.",
            "Remove `name`. To share a network, create it and add `external: true`.",
        )
    subnets = {
        entry.get("subnet"): Subnet(**keys.SUBNET.fields(entry))
        for entry in node.items("ipam.config")
    }
    return Network(**keys.NETWORK.fields(node), subnets=tuple(subnets.values()), external=external)


def ports(service: Node, scope: Scope) -> tuple[Port, ...]:
    found: list[Port] = []
    for node in service.items("ports"):
        with scope.report.catching():
            scope.inputs.values += len(node.get("target") or ())
            check_size(node, scope.inputs.values, 0)
            found += _ports(node)
    return tuple(dict.fromkeys(found))


def _ports(node: Node) -> Iterator[Port]:
    targets, published = node.get("target"), node.get("published")
    if not targets or 0 in targets:
        raise node.fault("the container's port is missing.", "Give one from 1 to 65535.")
    if published and len(published) != len(targets):
        raise node.fault(
            "the two ranges differ in length.",
            "Name one host port for each port, or none to get any that is free.",
        )
    for index, target in enumerate(targets):
        yield Port(
            target=target,
            published=str(published[index]) if published and published[index] else None,
            host_ip=node.get("host_ip") or None,
            protocol=node.get("protocol", "tcp"),
        )


def add_link_aliases(name: str, node: Node, services: dict[str, Service]) -> None:
    """`links: [db:database]` lets this service call `db` by another name."""
    for link in node.get("links", ()):
        target, _, alias = link.partition(":")
        if alias and alias != target and target in services:
            networks = dict(services[target].networks)
            for shared in networks.keys() & services[name].networks.keys():
                aliases = tuple(dict.fromkeys((*networks[shared].aliases, alias)))
                networks[shared] = replace(networks[shared], aliases=aliases)
            services[target] = replace(services[target], networks=networks)
