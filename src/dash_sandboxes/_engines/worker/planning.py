"""What `prepare` works out about a project's own networks, for any engine that uses them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._model import reach
from ..._model.project import Project, Service
from ..._runtime.logs import not_enforced
from .launcher import Launcher
from .layout import Layout, lay_out
from .uplinks import require_uplink


def proxies_for(project: Project) -> dict[str, str]:
    if "filtered" not in reach.reaches(project):
        return {}
    from ..._egress.dialing import proxy_settings  # most runs need none of that package

    return proxy_settings()


@dataclass(frozen=True)
class OwnNetworks:
    layout: Layout
    launcher: Launcher
    proxies: Mapping[str, str] = field(repr=False)
    uplink: str | None  # the program that puts a service online, if one is to be


def plan_networks(project: Project, services: list[Service], launcher: Launcher) -> OwnNetworks:
    for service in services:
        # From an `internal` network it leads nowhere under Docker either.
        if reach.wants_host_gateway(service) and reach.reach_of(project, service) == "filtered":
            not_enforced(
                f"`host-gateway` does not lead service {service.name!r} to the host under an "
                "allow-list. Name the host's service as an OutsideEndpoint."
            )
    online = [each.name for each in services if reach.reach_of(project, each) == "online"]
    uplink = require_uplink(online[0]) if online else None
    return OwnNetworks(lay_out(project, services), launcher, proxies_for(project), uplink)
