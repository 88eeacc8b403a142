"""When a sample gets networks of ours in place of Podman's, and how a container joins them."""

from dataclasses import replace

from ..._loading.allowing import cannot_filter
from ..._model import reach
from ..._model.project import Project, Service
from ..worker.client import Gateway
from ..worker.layout import NOWHERE, RESOLVER
from ..worker.planning import OwnNetworks, plan_networks
from .client.launcher import launcher_of
from .host import Host
from .networks import Place


def as_enforced(project: Project, host: Host, runtime: str | None) -> Project:
    """Without a list that this Podman cannot enforce."""
    if "filtered" in reach.reaches(project) and (why := _obstacle(project, host, runtime)):
        cannot_filter(project, why)
        return replace(project, allow_hosts=None, allow_hosts_from=None)
    return project


def plan(project: Project, host: Host, runtime: str | None) -> OwnNetworks | None:
    """Ours serve a sample that has an allow-list, or only `internal` networks."""
    reaches = reach.reaches(project)
    is_closed = "online" not in reaches and reaches & {"closed", "filtered"}
    if not is_closed or _obstacle(project, host, runtime):
        return None
    services = [each for each in project.services.values() if reach.attachments(each)]
    return plan_networks(project, services, launcher_of(host.rootless))


def _obstacle(project: Project, host: Host, runtime: str | None) -> str | None:
    if host.remote:
        return "this Podman runs its containers on another machine"
    usual = runtime or host.runtime
    if not reach.is_native(usual) and not all(each.runtime for each in project.services.values()):
        return f"its containers run on {usual}"
    return reach.obstacle(project)


def place_of(service: Service, gateway: Gateway, hostname: str | None) -> Place | None:
    if not (member := gateway.layout.members.get(service.name)):
        return None
    domains = service.dns_search or (".",)  # the host's would turn each lookup into several
    flags = [
        f"--network=ns:{gateway.namespaces[service.name]}",
        f"--dns={RESOLVER}",
        *(f"--dns-search={domain}" for domain in domains),
        *(f"--dns-option={option}" for option in service.dns_opt or ("ndots:0",)),
    ]
    own = [(hostname, address) for address in member.addresses if hostname]
    return Place(flags, own, NOWHERE)
