"""`$NAME`, `${NAME}`, `${NAME:-default}` and the rest. A variable's value is not expanded."""

import re
from collections.abc import Callable

from .. import limits
from ..nodes import METADATA_PREFIX, FatalFault, Node
from .documents import check_size
from .inputs import Scope

Lookup = Callable[[str], str | None]

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(rf"\$(?:(?P<dollar>\$)|(?P<name>{_NAME})|\{{)")
_BRACED = re.compile(rf"({_NAME})(?:\}}|(:?[-+?]))")
_VARIABLES_KEY = re.compile(r"\.(environment|args)[.\[]")
# Compose does not count a brace that directly follows an opening one.
_BRACE = re.compile(r"\{[{}]?|\}|\n")


def interpolate_tree(root: Node, scope: Scope) -> Node:
    """A copy with aliases and variables expanded, in which each node knows its key."""

    def copy(node: Node, key: str, depth: int) -> Node:
        result = node.holding(node.value)
        result.key = key
        scope.inputs.values += 1
        check_size(result, scope.inputs.values, depth)
        scope.inputs.spend(len(key), result)
        # Also where it is a bare name, as in `args`, or has a default in the environment.
        if METADATA_PREFIX in key or (
            isinstance(node.value, str) and METADATA_PREFIX in node.value
        ):
            scope.report.keys_from_metadata.add(key)
        if isinstance(node.value, dict):
            prefix = f"{key}." if key else ""
            result.value = {k: copy(v, prefix + k, depth + 1) for k, v in node.value.items()}
        elif isinstance(node.value, list):
            result.value = [copy(v, f"{key}[{i}]", depth + 1) for i, v in enumerate(node.value)]
        elif isinstance(node.value, str):
            with scope.report.catching():
                result.value = interpolate(node.value, result, scope, scope.variable)
        return result

    return copy(root, "", 0)


def interpolate(template: str, node: Node, scope: Scope, lookup: Lookup) -> str:
    scope.inputs.spend(len(template), node)
    return _Expansion(node, scope, lookup).text(template, 0) if "$" in template else template


class _Expansion:
    def __init__(self, node: Node, scope: Scope, lookup: Lookup) -> None:
        self.node = node
        self.scope = scope
        self.lookup = lookup

    def text(self, template: str, depth: int) -> str:
        if depth > limits.NESTING:
            message = f"${{...}} is nested more than {limits.NESTING} deep."
            raise FatalFault(self.node, message, "Flatten it.")
        parts = []
        position = 0
        while match := _REFERENCE.search(template, position):
            parts.append(template[position : match.start()])
            position = match.end()
            if match["dollar"]:
                value = "$"
            elif match["name"]:
                value = self.variable(match["name"], braced=False)
            else:
                value, position = self.braced(template, position, depth)
            # A reference costs time even when it is blank.
            self.scope.inputs.spend(len(value) + 64, self.node)
            parts.append(value)
        return "".join(parts) + template[position:]

    def braced(self, template: str, start: int, depth: int) -> tuple[str, int]:
        match = _BRACED.match(template, start)
        if match and not match[2]:
            return self.variable(match[1]), match.end()
        if not match or (end := self.closing_brace(template, match.end())) is None:
            raise self.node.fault(
                "a '${' here is not a valid reference to a variable.",
                "Write ${NAME} or ${NAME:-default}. For a dollar sign itself, write $$.",
            )
        name, operator, argument = match[1], match[2], template[match.end() : end]
        value = self.lookup(name)
        if value is None and self.scope.report.expects_metadata and self.awaits_sample(name):
            return self.variable(name), end + 1
        missing = value is None or (operator[0] == ":" and not value)
        if operator[-1] == ("-" if missing else "+"):
            return self.text(argument, depth + 1), end + 1
        if operator[-1] == "?" and missing:
            if value is None and self.awaits_sample(name):
                return self.variable(name), end + 1
            raise self.node.fault(
                f"the variable {name} is required, and has no value"
                + (f": {argument[:200]}" if argument else "."),
                _how_to_set(name),
            )
        return value or "", end + 1

    def closing_brace(self, template: str, start: int) -> int | None:
        """The brace that balances; failing that, the last one on the line."""
        depth, last = 1, None
        for match in _BRACE.finditer(template, start):
            if match[0] == "\n":
                break
            self.scope.inputs.spend(8, self.node)
            depth += 1 if match[0][0] == "{" else -1
            last = match.end() - 1 if match[0][-1] == "}" else last
            if depth == 0:
                break
        return last

    def variable(self, name: str, *, braced: bool = True) -> str:
        value = self.lookup(name)
        if value is not None:
            return value
        if name == "COMPOSE_PROJECT_NAME":
            self.scope.report.warn(
                self.node,
                f"{name} is 'inspect' here, not each sample's own name as under Docker.",
                "Do not rely on it to tell samples apart.",
            )
            return "inspect"
        if self.awaits_sample(name):
            self.scope.report.warn(
                self.node,
                f"the variable {name} comes from each sample, so this value was not checked.",
                "To check it, pass --metadata KEY=VALUE.",
            )
            self.node.awaits_sample = True
            self.scope.report.keys_from_metadata.add(self.node.key)
            return f"${{{name}}}"
        # In PASSWORD=abc$def, the "name" is part of a password.
        in_a_value = self.node.written is None or _VARIABLES_KEY.search(self.node.key)
        is_doubtful = in_a_value and not braced and not name.isupper()
        self.scope.report.warn(
            self.node,
            f"the variable {'after a $' if is_doubtful else name} is not set, so it is blank.",
            f"{_how_to_set(name)} For a dollar sign itself, write $$.",
        )
        return ""

    def awaits_sample(self, name: str) -> bool:
        return self.scope.report.without_sample and name.startswith(METADATA_PREFIX)


def _how_to_set(name: str) -> str:
    if name.startswith(METADATA_PREFIX):
        return f"Give the sample's metadata a {name.removeprefix(METADATA_PREFIX).lower()!r}."
    return "Set it in the environment, or in a .env file beside the Compose file."
