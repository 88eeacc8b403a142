"""Readers of what a service may do: capabilities, security options and namespaces."""

import re

from ..._model.linux import ALL_CAPABILITIES, capability_name
from ..nodes import Node, suggest
from . import values
from .inputs import Scope
from .shapes import Reader


def capability(node: Node, scope: Scope) -> str:
    written = values.text(node, scope)
    name = capability_name(written)
    if name != "ALL" and name not in ALL_CAPABILITIES:
        hint = suggest(name, sorted(ALL_CAPABILITIES), "`man 7 capabilities` lists them.")
        raise node.fault(f"{node.shown} is not a capability.", hint)
    return written


def namespace(*modes: str) -> Reader:
    def reader(node: Node, scope: Scope) -> str | None:
        if node.value in (None, ""):
            return None
        return _mode(node, scope, modes)

    return reader


def network_mode(node: Node, scope: Scope) -> str:
    # Blank is an error: a variable that is not set must not turn the network on.
    return "bridge" if node.value == "default" else _mode(node, scope, ("none", "bridge", "host"))


def _mode(node: Node, scope: Scope, modes: tuple[str, ...]) -> str:
    mode = values.text(node, scope)
    if mode not in modes and not re.fullmatch(r"(service|container):[\w.-]+", mode):
        choices = f"Use one of: {', '.join(modes)}, service:NAME, container:NAME."
        raise node.fault(f"{node.shown} is not a choice here.", suggest(mode, modes, choices))
    return mode


def security_option(node: Node, scope: Scope) -> str:
    option = values.text(node, scope)
    profile = re.fullmatch(r"seccomp[=:](?!unconfined$|builtin$)(.+)", option)
    return f"seccomp={values.host_path(node.holding(profile[1]), scope)}" if profile else option
