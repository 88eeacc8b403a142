"""Short forms, spelled out as the long ones, and values that come in several forms."""

import re
from collections.abc import Callable
from typing import Any

from ..nodes import Node, suggest
from . import values
from .inputs import Scope
from .shapes import Items, Named, Refusal, wrong_kind

PROPAGATIONS = ("private", "rprivate", "shared", "rshared", "slave", "rslave")
_MOUNT_FLAGS = ("ro", "rw", "z", "Z", "nocopy", "cached", "delegated", "consistent", *PROPAGATIONS)
_PORT = re.compile(
    r"(?:(?:\[?(?P<host_ip>[^\[\]]*)\]?:)??(?P<published>[0-9-]*):)?(?P<target>[0-9-]+)"
    r"(?:/(?P<protocol>\w*))?"
)
# The last two are so by default.
_NETWORK_OPTION = re.compile(
    r"(com\.docker\.network\.driver\.)?mtu=\d+"
    r"|com\.docker\.network\.bridge\.enable_(icc|ip_masquerade)=true"
)


def only(key: str) -> Callable[[Node, Scope], dict[str, Any]]:
    return lambda node, scope: {key: values.text(node, scope)}


def bare_name(node: Node, scope: Scope) -> tuple[str, None]:
    return values.text(node, scope), None


def dependency(node: Node, scope: Scope) -> tuple[str, dict[str, Any]]:
    return values.text(node, scope), {"condition": "service_started", "required": True}


def assignment(node: Node, scope: Scope) -> tuple[str, str | None]:
    if isinstance(node.value, dict):
        raise node.fault("an item of this list must be text.", "Write `- NAME=value`.")
    name, equals, value = values.text(node, scope).partition("=")
    return name, value if equals else None


def settings(item: Callable[[Node, Scope], Any]) -> Named:
    """NAME=value items, or a mapping."""
    return Named(item, assignment, r"[^=\x00]+", "A name is not empty, and holds no '='.")


def variables(node: Node, scope: Scope) -> dict[str, Node]:
    """A name with no value takes the one that it has outside, if it has one."""
    found = settings(values.setting)(node, scope)
    for name, child in found.items():
        if re.search(r"\s", name):
            scope.report.warn(
                child, "the variable's name holds a space.", "Write NAME=value, with none."
            )
        if child.value is None:
            child.value = scope.variable(name)
    return found


def variable_content(node: Node, scope: Scope) -> str | None:
    return scope.variable(values.text(node, scope))


def mount(node: Node, scope: Scope) -> dict[str, Any]:
    parts = values.text(node, scope).split(":")
    if len(parts) > 3 or not all(parts):
        raise node.fault(
            f"{node.shown} is not a mount.",
            "Write SOURCE:TARGET or SOURCE:TARGET:ro, and check that its variables are set.",
        )
    if len(parts) == 1:
        return {"type": "volume", "target": parts[0]}
    flags = parts[2].split(",") if len(parts) == 3 else []
    long: dict[str, Any] = {"type": "volume", "source": parts[0], "target": parts[1], "bind": {}}
    if parts[0].startswith((".", "/", "~")):
        long["type"] = "bind"
    for flag in flags:
        if flag in ("ro", "rw"):
            long["read_only"] = flag == "ro"
        elif flag in ("z", "Z"):
            long["bind"]["selinux"] = flag
        elif flag in PROPAGATIONS:
            long["bind"]["propagation"] = flag
        elif flag == "nocopy":
            long["volume"] = {"nocopy": True}
        elif flag not in _MOUNT_FLAGS:
            scope.report.warn(
                node,
                f"{node.shown} has an option that Compose ignores.",
                suggest(flag, _MOUNT_FLAGS, "Remove it."),
            )
    return long


def mount_source(node: Node, scope: Scope) -> tuple[str, str]:
    """As a volume's name and as a path: which it is depends on the mount's `type`."""
    return values.text(node, scope), values.host_path(node, scope)


def tmpfs(node: Node, scope: Scope) -> tuple[str, tuple[str, ...]]:
    target, _, options = values.text(node, scope).partition(":")
    path = values.container_path(node.holding(target), scope)
    return path, tuple(filter(None, options.split(",")))


def port(node: Node, scope: Scope) -> dict[str, Any]:
    written = str(node.value) if type(node.value) is int else values.text(node, scope)
    match = _PORT.fullmatch(written) if len(written) < 100 else None
    if not match:
        raise node.fault(
            f"{node.shown} is not a port.", 'Write it like "80", "8080:80" or "127.0.0.1::53/udp".'
        )
    return {name: part.lower() for name, part in match.groupdict().items() if part}


def port_range(node: Node, scope: Scope) -> range | None:
    written = values.text(node, scope)
    if not written:
        return None
    match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", written)
    if not match or not int(match[1]) <= int(match[2] or match[1]) <= 65535:
        raise node.fault(
            f"{node.shown} is not a port or a range of ports.",
            "Use numbers up to 65535, low first.",
        )
    return range(int(match[1]), int(match[2] or match[1]) + 1)


def device(node: Node, scope: Scope) -> dict[str, Any]:
    parts = values.text(node, scope).split(":")
    if "=" in parts[0]:  # a CDI name, which may hold colons
        return {"source": ":".join(parts)}
    if len(parts) == 2 and re.fullmatch("[rwm]+", parts[1]):
        parts.insert(1, parts[0])
    if len(parts) > 3 or not all(parts):
        raise node.fault(f"{node.shown} is not a device.", "Write HOST[:CONTAINER[:rwm]].")
    return dict(zip(("source", "target", "permissions"), parts, strict=False))


def device_count(node: Node, scope: Scope) -> int | None:
    return None if str(node.value).lower() in ("all", "-1") else values.integer()(node, scope)


def ulimit(node: Node, scope: Scope) -> dict[str, Any]:
    return {"soft": node.value, "hard": node.value}


def extra_hosts(node: Node, scope: Scope) -> list[Node]:
    if isinstance(node.value, dict):
        given = [
            (child, name, values.text(child, scope))
            for name, entry in node.value.items()
            for child in (entry.value if isinstance(entry.value, list) else [entry])
        ]
    elif isinstance(node.value, list):
        given = []
        for child in node.value:
            entry = values.text(child, scope)
            name, _, addresses = entry.partition("=" if "=" in entry else ":")
            given += [(child, name, address) for address in addresses.split(",")]
    else:
        raise wrong_kind(node, "a list or a mapping", 'Write it like ["name=10.0.0.5"].')
    hosts = []
    for child, name, address in given:
        with scope.report.catching():
            if not re.fullmatch(r"[^\s:=]+", name) or not address:
                raise child.fault(f"{child.shown} is not a host.", "Write NAME=ADDRESS.")
            if address != "host-gateway":
                address = values.address(child.holding(address.strip("[]")), scope)
            hosts.append(child.holding((name, address)))
    return hosts


def external(node: Node, scope: Scope) -> bool | str:
    """The old form, `external: {name: ...}`, gives the name."""
    if isinstance(node.value, dict):
        return values.text(node["name"], scope) if "name" in node else True
    return values.boolean(node, scope)


def restart(node: Node, scope: Scope) -> str:
    if node.value is False:
        return "no"
    policy: str = values.matching(
        r"|no|always|unless-stopped|on-failure(:\d+)?",
        "a restart policy",
        'Use "no", always, unless-stopped, on-failure or on-failure:3.',
    )(node, scope)
    return policy


def pull_policy(node: Node, scope: Scope) -> str:
    policy = values.text(node, scope)
    if re.fullmatch(r"refresh|daily|weekly|every_(\d+[wdhms])+", policy):
        return "always"
    if policy == "if_not_present":
        return "missing"
    return str(values.one_of("missing", "always", "never", "build")(node, scope))


class AllOr(Items):
    """A list of requests for devices, or the word "all"."""

    def __call__(self, node: Node, scope: Scope) -> list[Node]:
        return super().__call__(node.spelled_out([{}]) if node.value == "all" else node, scope)


def volume_options(node: Node, scope: Scope) -> dict[str, Node]:
    options = settings(values.label)(node, scope)
    if "device" in options and "o" in options and options["o"].value == "bind":
        options["device"].value = values.host_path(options["device"], scope)
    return options


def network_options(node: Node, scope: Scope) -> dict[str, Node]:
    options = settings(values.label)(node, scope)
    for name, option in options.items():
        if not _NETWORK_OPTION.fullmatch(f"{name}={option.value}".lower()):
            option.value = Refusal(
                option.fault(
                    "this is not supported. Of a bridge's options, only the MTU can be set.",
                    "Remove it. To cut a network off from outside, set `internal: true`.",
                )
            )
    return options
