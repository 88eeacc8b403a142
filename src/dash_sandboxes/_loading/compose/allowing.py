"""The allow-list that a file declares for Inspect's Kubernetes provider."""

from typing import Any

from ..._errors import ConfigError
from ..._model.allow_list import HOW_TO_WRITE, parse_entry
from ..._model.reach import ALLOW_HOSTS_VARIABLE
from ..nodes import Node, Report, quoted, suggest
from .inputs import Scope
from .shapes import wrong_kind

EXTENSIONS = ("x-inspect_k8s_sandbox", "x-k8s")
_KEYS = ("allow_domains", "allow_entities")
_EVERYWHERE = ("world", "all")


def entry(node: Node, scope: Scope) -> str:
    try:
        if isinstance(node.value, str):
            return str(parse_entry(node.value))
        fault = wrong_kind(node, "a host", HOW_TO_WRITE)
    except ConfigError as error:
        fault = node.fault(error.problem, error.remedy or HOW_TO_WRITE)
    # So a file that only Kubernetes understands can still be run unedited.
    if (scope.inputs.variable(ALLOW_HOSTS_VARIABLE) or "").strip():
        return ""
    raise fault


def on_a_service(node: Node, scope: Scope) -> None:
    for key in _KEYS if isinstance(node.value, dict) else ():
        if key in node:
            fault = node[key].fault("this is not enforced here.", "Move it to the top level.")
            scope.report.unenforced.append(fault)


def declared(root: Node, report: Report) -> dict[str, Any]:
    """The project's fields."""
    given = [root[key] for key in EXTENSIONS if root.get(key)]
    if len(given) > 1:
        report.error(given[1], f"{EXTENSIONS[0]} is given too.", "Keep one of them.")
    if not given:
        return {}
    settings = given[0]
    entities = {node.value.strip().lower(): node for node in settings.items("allow_entities")}
    is_open = any(entity in entities for entity in _EVERYWHERE)
    for entity, node in entities.items():
        if entity not in _EVERYWHERE:
            remedy = "Only `world` and `all` have a meaning here. List addresses in allow_domains."
            report.unenforced.append(node.fault(f"{quoted(entity)} is not enforced.", remedy))
    for key, node in settings.value.items():
        if key not in _KEYS:
            remedy = suggest(key, _KEYS, "It is for Kubernetes.")
            report.unenforced.append(node.fault("this is not enforced.", remedy))
    if is_open or not (entities or "allow_domains" in settings):
        return {}
    hosts = tuple(dict.fromkeys(filter(None, settings.get("allow_domains", ()))))
    return {"allow_hosts": hosts, "allow_hosts_from": "file"}
