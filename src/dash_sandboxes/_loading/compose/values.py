"""Readers of single values: text, numbers, sizes, durations, paths and commands."""

import ipaddress
import math
import os
import re
from decimal import Decimal
from pathlib import Path

from ..._model.units import parse_duration, parse_size
from ..file_names import is_remote
from ..nodes import Node, suggest
from .inputs import Scope
from .shapes import BOOLEANS, Reader, Refusal, wrong_kind
from .words import split_command


def text(node: Node, scope: Scope) -> str:
    """A number counts as the text that was written."""
    if node.value is None or isinstance(node.value, dict | list):
        remedy = "Give it a value." if node.value is None else "Put the value in quotes."
        raise wrong_kind(node, "text", remedy)
    value = node.value if isinstance(node.value, str) else node.written or str(node.value)
    if "\0" in value:
        raise node.fault("this holds a NUL character.", "Remove it: no program can be given one.")
    return value


def setting(node: Node, scope: Scope) -> str | None:
    """The value of a variable or label, which YAML may have read as a number or a boolean."""
    if node.value is None:
        return None
    if not isinstance(node.value, int | float):
        return text(node, scope)
    value = _go_float(node.value) if isinstance(node.value, float) else str(node.value).lower()
    if node.file and value != node.written:
        scope.report.warn(
            node,
            "YAML reads this as a number or a boolean, and Compose spells that differently "
            "(3.10 becomes 3.1).",
            "Put it in quotes to keep it as it is written.",
        )
    return value


def _go_float(number: float) -> str:
    if not math.isfinite(number):
        return str(number)
    exact = Decimal(repr(number)).normalize()
    if -4 <= exact.adjusted() < 6:
        return f"{exact:f}"
    return f"{exact.scaleb(-exact.adjusted()):f}e{exact.adjusted():+03d}"


def label(node: Node, scope: Scope) -> str:
    return setting(node, scope) or ""


def boolean(node: Node, scope: Scope) -> bool:
    value = BOOLEANS.get(str(node.value).lower())
    if value is None:
        raise node.fault(f"{node.shown} is not a boolean.", "Write true or false.")
    return value


def integer(low: int = 0, high: int = 2**63 - 1) -> Reader:
    def reader(node: Node, scope: Scope) -> int:
        match = re.fullmatch(r"([-+]?[0-9]{1,20})(\.0)?", str(node.value))
        if not match or not low <= int(match[1]) <= high:
            bounds = f"from {low} to {high}" if high < 2**32 else f"of {low} or more"
            raise node.fault(f"{node.shown} does not fit here.", f"Write a whole number {bounds}.")
        return int(match[1])

    return reader


def cpus(node: Node, scope: Scope) -> float:
    try:
        number = float(str(node.value))
    except ValueError:
        number = -1
    if not 0 <= number < 2**32:
        raise node.fault(f"{node.shown} is not a number of CPUs.", "Write it like 2 or 0.5.")
    return number


def size(node: Node, scope: Scope) -> int:
    try:
        return parse_size(str(node.value))
    except ValueError:
        raise node.fault(f"{node.shown} is not a size.", "Write it like 512m or 2g.") from None


def size_or_unlimited(node: Node, scope: Scope) -> int:
    return -1 if str(node.value) == "-1" else size(node, scope)


def duration(node: Node, scope: Scope) -> float:
    try:
        return parse_duration(str(node.value))
    except ValueError:
        raise node.fault(
            f"{node.shown} is not a duration.", "Write it with a unit, like 500ms, 10s or 1m30s."
        ) from None


def file_mode(node: Node, scope: Scope) -> int:
    if type(node.value) is int and 0 <= node.value <= 0o7777:
        if node.file and re.fullmatch(r"[1-7][0-7]{2,3}", node.written or ""):
            message = "with no leading 0 this is decimal, as it is to Compose."
            scope.report.warn(node, message, f"For octal, write 0{node.written}.")
        return node.value
    if isinstance(node.value, str) and re.fullmatch(r"(0o?)?[0-7]{1,4}", node.value):
        return int(node.value, 8)
    raise node.fault(f"{node.shown} is not a file mode.", "Write it in octal, like 0440.")


def one_of(*choices: str, refusing: tuple[str, ...] = ()) -> Reader:
    """`refusing` lists what Compose allows and we do not."""

    def reader(node: Node, scope: Scope) -> str | Refusal:
        value = text(node, scope)
        remedy = f"Use one of: {', '.join(choices)}."
        if value in refusing:
            return Refusal(node.fault(f"{node.shown} is not supported.", remedy))
        if value not in choices:
            raise node.fault(f"{node.shown} is not a choice here.", suggest(value, choices, remedy))
        return value

    return reader


def matching(pattern: str, what: str, remedy: str) -> Reader:
    def reader(node: Node, scope: Scope) -> str:
        value = text(node, scope)
        if not re.fullmatch(pattern, value, re.ASCII):
            raise node.fault(f"{node.shown} is not {what}.", remedy)
        return value

    return reader


def address(node: Node, scope: Scope) -> str:
    value = text(node, scope)
    try:
        ipaddress.ip_address(value or "::")
    except ValueError:
        raise node.fault(f"{node.shown} is not an IP address.", "Write it like 10.5.0.2.") from None
    return value


def subnet(node: Node, scope: Scope) -> str:
    value = text(node, scope)
    try:
        ipaddress.ip_network(value if "/" in value else "", strict=False)
    except ValueError:
        raise node.fault(f"{node.shown} is not a subnet.", "Write it like 10.5.0.0/24.") from None
    return value


def host_path(node: Node, scope: Scope) -> str:
    value = text(node, scope)
    if value == "~" or value.startswith("~/"):
        value = (scope.inputs.variable("HOME") or str(Path.home())) + value[1:]
    return os.path.normpath(scope.folder / value)


def local_file(node: Node, scope: Scope) -> str:
    if is_remote(text(node, scope)):
        raise node.fault("files are not fetched from the network.", "Keep a copy, and name that.")
    return host_path(node, scope)


def build_context(node: Node, scope: Scope) -> str | Refusal:
    value = text(node, scope)
    if value.startswith("service:"):
        message = "another service cannot be a build context."
        return Refusal(node.fault(message, "Use stages of one Dockerfile, and `target`."))
    return value if is_remote(value) else host_path(node, scope)


def container_path(node: Node, scope: Scope) -> str:
    value = text(node, scope)
    if not value.startswith("/"):
        raise node.fault(
            f"the path in the container must be absolute, in {node.shown}.", "Begin it with '/'."
        )
    return os.path.normpath("/" + value.lstrip("/"))


def command(node: Node, scope: Scope) -> tuple[str, ...] | None:
    if node.value is None:
        return None
    if isinstance(node.value, list):
        return tuple(text(word, scope) for word in node.value)
    in_a_shell = 'For a shell, write ["sh", "-c", "..."].'
    try:
        words, operator = split_command(text(node, scope))
    except ValueError:
        raise node.fault(
            "a quote is not closed, or a parenthesis is not quoted.", in_a_shell
        ) from None
    if operator:
        scope.report.warn(
            node,
            f"no shell runs this, and Compose drops everything from {operator!r} on.",
            in_a_shell,
        )
    return words


def health_test(node: Node, scope: Scope) -> tuple[str, ...] | None:
    if not isinstance(node.value, list):
        return "CMD-SHELL", text(node, scope)
    test = tuple(text(word, scope) for word in node.value)
    if test and test[0] != "NONE" and (test[0] not in ("CMD", "CMD-SHELL") or len(test) < 2):
        raise node.fault(
            "the list must begin with CMD or CMD-SHELL and a command, or with NONE.",
            'Write it like ["CMD", "curl", "-f", "localhost"].',
        )
    return test or None
