"""Names that one part of a project uses and another defines."""

from collections import defaultdict

from ..nodes import Node, Report, suggest
from .shapes import Refusal


def without_refusals(node: Node, report: Report) -> Node:
    """Report what is refused in `node`, now that it is known to be used, and leave that out."""

    def kept(child: Node) -> bool:
        if isinstance(child.value, Refusal):
            report.add(child.value.fault)
            result.incomplete = True
        return not isinstance(child.value, Refusal)

    result = node.holding(node.value)
    if isinstance(node.value, dict):
        result.value = {k: without_refusals(v, report) for k, v in node.value.items() if kept(v)}
    elif isinstance(node.value, list):
        result.value = [without_refusals(child, report) for child in node.value if kept(child)]
    return result


class Definitions:
    """The top-level networks, volumes, secrets and configs, and which of them are used."""

    def __init__(self, root: Node, report: Report) -> None:
        self.root = root
        self.report = report
        self.used: dict[str, dict[str, Node]] = defaultdict(dict)

    def use(self, section: str, name: str, user: Node) -> Node:
        defined = self.root.entries(section)
        if name in defined:
            if name not in self.used[section]:
                self.used[section][name] = without_refusals(defined[name], self.report)
        elif (section, name) == ("networks", "default"):
            self.used[section][name] = Node({})
        else:
            remedy = f"Define it under the top-level `{section}`."
            if section == "volumes":
                remedy += " A path on the host begins with './' or '/'."
            if not self.root.incomplete:
                self.report.error(
                    user,
                    f"the {section[:-1]} is not defined"
                    + ("." if user.written is None else f", in {user.shown}."),
                    suggest(name, defined, remedy),
                )
            return Node({}, incomplete=True)
        return self.used[section][name]


def external_name(key: str, definition: Node) -> str | None:
    external = definition.get("external")
    if isinstance(external, str):
        return external
    return (definition.get("name") or key) if external else None
