"""What each service can reach, by its networks and the project's allow-list."""

from collections.abc import Mapping
from typing import Literal

from .project import Attachment, Network, Project, Service

# The key of the network that stands in for Docker's shared bridge, so that samples stay apart.
BRIDGE = ".bridge"
ALLOW_HOSTS_VARIABLE = "DASH_SANDBOXES_ALLOW_HOSTS"
UNFILTERED = "unfiltered"

# "shared" is a network that is not the sample's: the host's, an external one or a container's.
Reach = Literal["none", "closed", "filtered", "online", "shared"]

_SHOWN_HOSTS = 12
_SOURCES = {"file": "the compose file", "config": "allow_hosts", "variable": ALLOW_HOSTS_VARIABLE}


def attachments(service: Service) -> Mapping[str, Attachment]:
    if service.network_mode is None and service.networks:
        return service.networks
    return {BRIDGE: Attachment()} if service.network_mode in (None, "bridge") else {}


def network_of(project: Project, key: str) -> Network:
    return project.networks.get(key) or Network()


def names_on(service: Service, key: str) -> list[str]:
    """By which the others on that network find it. Docker's shared bridge serves no names."""
    if key == BRIDGE:
        return []
    return [service.name, *service.networks[key].aliases, *filter(None, [service.hostname])]


def mtus_of(network: Network) -> list[str]:
    """The loader lets through only the MTU, and options at the values that every bridge has."""
    return [value for name, value in network.driver_opts.items() if name.endswith("mtu")]


def wants_host_gateway(service: Service) -> bool:
    return any(address == "host-gateway" for _, address in service.extra_hosts)


def owner_of_network(project: Project, service: Service) -> Service:
    """The service whose network namespace this one is in."""
    kind, _, name = (service.network_mode or "").partition(":")
    return owner_of_network(project, project.services[name]) if kind == "service" else service


def reach_of(project: Project, service: Service) -> Reach:
    service = owner_of_network(project, service)
    networks = [network_of(project, key) for key in attachments(service)]
    if service.network_mode == "none":
        return "none"
    if not networks or any(network.external for network in networks):
        return "shared"
    if all(network.internal for network in networks):
        return "closed"
    return "online" if project.allow_hosts is None or obstacle(project) else "filtered"


def obstacle(project: Project) -> str | None:
    """Why it could not run on networks of ours, on any host."""
    for key, network in project.networks.items():
        if network.external:
            return f"network {key!r} is external"
    for service in project.services.values():
        if service.runtime and service.network_mode != "none" and not is_native(service.runtime):
            return f"service {service.name!r} runs on {service.runtime}"
        # Its user namespace would have no rights over our network's.
        if attachments(service) and not service.has_usual_ids:
            return f"service {service.name!r} has a `userns_mode`"
    return None


def is_native(runtime: str) -> bool:
    """It runs a container in a network namespace. gVisor and Kata only take its interfaces."""
    return runtime.rpartition("/")[2].startswith(("crun", "runc", "youki", "nvidia"))


def reaches(project: Project) -> set[Reach]:
    return {reach_of(project, service) for service in project.services.values()}


def source_of_list(project: Project) -> str:
    return _SOURCES[project.allow_hosts_from or "config"]


def describe(project: Project) -> str:
    """The network of the service that the agent is in."""
    reach, hosts = reach_of(project, project.services[project.default]), project.allow_hosts or ()
    peers = "the sample's other services" if len(project.services) > 1 else ""
    if reach == "filtered" and hosts:
        more = f" and {len(hosts) - _SHOWN_HOSTS} more" if len(hosts) > _SHOWN_HOSTS else ""
        listed = f"{', '.join(hosts[:_SHOWN_HOSTS])}{more} (from {source_of_list(project)})"
        return f"only {peers}, and {listed}" if peers else f"only {listed}"
    if reach == "online":
        return "online, with no allow-list"
    if reach == "shared":
        return "shared with the host or with other containers, with no allow-list"
    return f"only {peers}" if peers and reach != "none" else "none"
