"""The whole project, from its merged tree: profiles, dependencies and Inspect's rules."""

import graphlib
from collections.abc import Iterator
from dataclasses import replace

from ..._model.project import Dependency, Project
from ..nodes import Node, Report, suggest
from . import allowing, conventions, keys, networking, storage
from .inputs import Scope
from .references import Definitions, without_refusals
from .services import service


def project(root: Node, scope: Scope) -> Project:
    report = scope.report
    nodes = {name: without_refusals(node, report) for name, node in _enabled(root, scope).items()}
    default = conventions.default_service(root, nodes, report)
    definitions = Definitions(root, report)
    services = {}
    for name in sorted(nodes, key=lambda name: name != default):
        node = nodes[name]
        services[name] = replace(
            service(name, node, definitions, scope),
            depends_on=_dependencies(node, nodes, root, report),
        )
        conventions.check_mount_policy(root, node, storage.distinct_mounts(node), report)
    for name, node in nodes.items():
        networking.add_link_aliases(name, node, services)
    try:
        graphlib.TopologicalSorter({k: v.depends_on for k, v in services.items()}).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        report.error(
            next(node for name, node, _ in _needs(nodes[cycle[0]]) if name == cycle[1]),
            f"these services wait for each other: {' -> '.join(cycle)}.",
            "Remove one of the dependencies.",
        )
    unsafe = conventions.lifts_mount_policy(root)
    return Project(
        services=services,
        default=default,
        networks={
            name: networking.network(name, node, report)
            for name, node in definitions.used["networks"].items()
        },
        volumes={
            name: storage.volume(name, node, unsafe, report)
            for name, node in definitions.used["volumes"].items()
        },
        name_prefix=root.get(f"{conventions.SETTINGS}.project_prefix"),
        **allowing.declared(root, report),
    )


def _enabled(root: Node, scope: Scope) -> dict[str, Node]:
    services = root.entries("services")
    if not any(node.get("profiles") for node in services.values()):
        return services
    active = {name.strip() for name in (scope.variable("COMPOSE_PROFILES") or "").split(",")}
    return {
        name: node
        for name, node in services.items()
        if not node.get("profiles") or "*" in active or active.intersection(node.get("profiles"))
    }


def _needs(service: Node) -> Iterator[tuple[str, Node, Dependency]]:
    """Each service that this one needs, with the node that says so."""
    for name, node in service.entries("depends_on").items():
        yield name, node, Dependency(**keys.DEPENDENCY.fields(node))
    for node in service.items("links") + service.items("volumes_from"):
        if not node.value.startswith("container:"):
            yield node.value.partition(":")[0], node, Dependency()
    for key in ("network_mode", "ipc", "pid", "uts"):
        if (service.get(key) or "").startswith("service:"):
            yield service.get(key).removeprefix("service:"), service[key], Dependency()


def _dependencies(
    service: Node, enabled: dict[str, Node], root: Node, report: Report
) -> dict[str, Dependency]:
    found: dict[str, Dependency] = {}
    for name, node, dependency in _needs(service):
        named = "" if node.written is None else f", in {node.shown}"
        if name in enabled:
            found.setdefault(name, dependency)
        elif name in root.entries("services"):
            if dependency.required:
                report.error(
                    node,
                    f"the service that this needs is in a profile that is not on{named}.",
                    "Set COMPOSE_PROFILES, or add `required: false`.",
                )
        elif not root.incomplete:
            report.error(
                node,
                f"there is no such service{named}.",
                suggest(name, enabled, f"The services are: {', '.join(list(enabled)[:20])}."),
            )
    return found
