"""Which services get networks of ours. Apptainer itself offers an ordinary user none."""

import os
from dataclasses import replace
from pathlib import Path

from ..._model import reach
from ..._model.project import Attachment, Network, Project, Service
from ..sysctls import APPARMOR
from ..worker.launcher import Launcher
from ..worker.planning import OwnNetworks, plan_networks
from . import commands, switches
from .subordinate_ids import as_namespace_root

_APPARMOR_REMEDY = (
    "Networks need a user namespace, which AppArmor denies Python here. Use Podman, or ask an "
    f"administrator to set the sysctl {APPARMOR} to 0."
)


def plan(project: Project) -> OwnNetworks | None:
    if not (services := members(project)):
        return None
    prefix = () if os.geteuid() == 0 else tuple(as_namespace_root("run", Path("/"), "{}"))
    remedy = _APPARMOR_REMEDY if switches.apparmor_restricts() else commands.DOCTOR
    return plan_networks(project, services, Launcher(prefix, remedy=remedy))


def members(project: Project) -> list[Service]:
    """Those that need a namespace that we make."""
    services = project.services.values()
    if len(services) == 1 and _is_as_good_as_none(project):
        return []
    owners = [(each, reach.owner_of_network(project, each)) for each in services]
    shared = {owner.name for each, owner in owners if owner is not each}
    return [
        each
        for each in services
        if reach.attachments(each) or (each.name in shared and each.network_mode == "none")
    ]


def _is_as_good_as_none(project: Project) -> bool:
    """A lone service on plain `internal` networks. So it runs where we can make no namespace."""
    return all(
        replace(reach.network_of(project, key), labels={}) == Network(internal=True)
        and replace(attachment, aliases=()) == Attachment()
        for key, attachment in reach.attachments(project.services[project.default]).items()
    )
