"""Joins a project's files into one tree: `.env`, `extends`, `include` and overrides."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .. import limits
from ..nodes import FatalFault, Fault, Node, suggest
from . import keys
from .documents import check_size, parse_yaml
from .env_files import read_variables
from .inputs import Scope
from .interpolation import interpolate_tree
from .shapes import read

_SECTIONS = ("services", "networks", "volumes", "secrets", "configs")


def merge(base: Node | None, over: Node) -> Node:
    """`over` laid on `base`. Tags are kept, for the next file down; `settle` ends them."""
    if base is None or over.tag:
        return over
    if base.tag == "!reset":
        return replace(over, tag="!override")
    if isinstance(base.value, dict) and isinstance(over.value, dict):
        changed = {name: merge(base.value.get(name), node) for name, node in over.value.items()}
        return replace(
            over, value=base.value | changed, incomplete=base.incomplete or over.incomplete
        )
    if isinstance(base.value, list) and isinstance(over.value, list):
        return over.holding(base.value + over.value)
    return over


def settle(node: Node) -> Node:
    value = node.value
    if isinstance(value, dict):
        value = {name: settle(child) for name, child in value.items() if child.tag != "!reset"}
    elif isinstance(value, list):
        value = [settle(child) for child in value]
    settled = node.holding(value)
    settled.tag = None
    return settled


def with_dotenv(scope: Scope, files: Sequence[Node] = ()) -> Scope:
    """Add the variables of `files`, or else of the folder's `.env`. Those known already win."""
    found: dict[str, str] = {}
    for file in files:
        with scope.report.catching():
            path = Path(file.value)
            read_variables(scope.inputs.text(path, file), path, scope, scope.variable, found)
    if not files:
        with scope.report.catching():
            path = scope.folder / ".env"
            text = scope.inputs.optional_text(path, Node(None, str(path)))
            read_variables(text or "", path, scope, scope.variable, found)
    return replace(scope, defaults={**found, **scope.defaults})


def documents_of(file: Node, scope: Scope) -> list[Node]:
    """The documents of the file whose path `file` holds."""
    documents, faults = parse_yaml(scope.inputs.text(Path(file.value), file), file.value)
    for fault in faults:
        scope.report.add(fault)
    filled = [document for document in documents if document.value is not None]
    if not filled:
        raise Node(None, file.value).fault("the file is empty.", "Begin with `services:`.")
    return filled


def assemble(documents: Sequence[Node], scope: Scope, including: tuple[str, ...] = ()) -> Node:
    """One project, from documents that each override those before."""
    project = documents[0].holding({})
    for document in documents:
        own = _read_document(document, scope)
        included = Node({}, incomplete="include" in own and own["include"].incomplete)
        for entry in own.items("include"):
            try:
                chain = (*including, document.file or "")
                included = merge(_include(entry, scope, chain), included)
            except Fault as fault:
                scope.report.add(fault)
                included.incomplete = True
        own = merge(included, own)
        _extend_services(own, scope)
        project = merge(project, own)
    project = settle(project)
    for service in project.entries("services").values():
        if "build" in service and "context" not in service["build"]:
            service["build"].value["context"] = service["build"].holding(str(scope.folder))
    return project


def _read_document(document: Node, scope: Scope) -> Node:
    if not isinstance(document.value, dict):
        raise document.fault("this is not a Compose file.", "Begin with `services:`.")
    tree = read(keys.PROJECT, replace(interpolate_tree(document, scope), tag=None), scope)
    assert tree is not None
    for name in (*_SECTIONS, "include"):
        if name in tree and tree[name].tag == "!reset":
            tree[name].value = [] if name == "include" else {}
    return tree


def _include(entry: Node, scope: Scope, including: tuple[str, ...]) -> Node:
    entry = settle(entry)
    files = entry.items("path")
    if entry["path"].incomplete:
        return Node({}, incomplete=True)
    if not files:
        raise entry.fault("no file is named.", "Give the path of a Compose file.")
    chain = [os.path.realpath(file) for file in including if file]
    for file in files:
        if (real := os.path.realpath(file.value)) in chain:
            cycle = " -> ".join(Path(name).name for name in [*chain[chain.index(real) :], real])
            raise file.fault(f"these files include each other: {cycle}.", "Remove one `include`.")
    _check_depth(entry, len(including))
    folder = Path(entry.get("project_directory") or Path(files[0].value).parent)
    inner = with_dotenv(replace(scope, folder=folder), entry.items("env_file"))
    documents = [document for file in files for document in documents_of(file, inner)]
    project = assemble(documents, inner, including)
    return project.holding({name: project[name] for name in _SECTIONS if name in project})


def _check_depth(node: Node, depth: int) -> None:
    if depth > limits.NESTING:
        raise FatalFault(node, f"this chain is more than {limits.NESTING} long.", "Shorten it.")


def _extend_services(document: Node, scope: Scope) -> None:
    others: dict[str, dict[str, Node]] = {}

    def services_of(file: Node) -> dict[str, Node]:
        if file.value not in others:
            beside = replace(scope, folder=Path(file.value).parent)
            project = file.holding({})
            for other in documents_of(file, beside):
                project = merge(project, _read_document(other, beside))
            others[file.value] = project.entries("services")
        return others[file.value]

    def extended(name: str, services: dict[str, Node], chain: list[tuple[int, str]]) -> Node:
        service = services[name]
        if service.tag == "!reset" or "extends" not in service:
            return service
        own = service.holding({k: v for k, v in service.value.items() if k != "extends"})
        if service["extends"].tag == "!reset":
            return own
        extends = settle(service["extends"])
        chain = [*chain, (id(services), name)]
        _check_depth(extends, len(chain))
        if "file" in extends:
            services = services_of(extends["file"])
        parent = extends["service"]
        if parent.value not in services or services[parent.value].tag == "!reset":
            raise parent.fault(
                f"there is no service {parent.shown} to extend.",
                suggest(parent.value, services, "Define it, or name the `file` that does."),
            )
        if (link := (id(services), parent.value)) in chain:
            cycle = " -> ".join(name for _, name in [*chain[chain.index(link) :], link])
            raise parent.fault(
                f"these services extend each other: {cycle}.", "Remove one `extends`."
            )
        base = settle(extended(parent.value, services, chain))
        scope.inputs.values += sum(1 for _ in base.walk())
        check_size(extends, scope.inputs.values, 0)
        return replace(merge(base, replace(own, tag=None)), tag=own.tag)

    services = document.entries("services")
    result = {}
    for name, service in services.items():
        # If its base cannot be had, what the service lacks is no news.
        result[name] = replace(service, incomplete=True)
        with scope.report.catching():
            result[name] = extended(name, services, [])
    services.update(result)
