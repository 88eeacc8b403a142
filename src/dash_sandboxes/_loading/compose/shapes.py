"""The parts that the table of keys is made of.

A reader checks a node and returns its value in one form, whichever form was written. That makes
merging simple: dicts merge, lists join, and anything else, a tuple included, is replaced.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from ..nodes import Fault, Node, quoted, suggest
from .inputs import Scope

Reader = Callable[[Node, Scope], Any]

BOOLEANS = dict.fromkeys(("true", "yes", "y", "on"), True) | dict.fromkeys(
    ("false", "no", "n", "off"), False
)


@dataclass(frozen=True)
class Key:
    status: Literal["honoured", "no effect", "refused"]
    reader: Reader
    note: str = ""
    copied_to: str | None = None  # a field's name; "" if it is the key's own


@dataclass(frozen=True)
class Refusal:
    """Stands in for a refused value, which is a fault only if the project comes to use it."""

    fault: Fault


def copied(reader: Reader, note: str = "", *, to: str = "") -> Key:
    """Honoured with no more code: the value goes to the field called `to`, or named as the key."""
    return Key("honoured", reader, note, to)


def honoured(reader: Reader, note: str = "") -> Key:
    """Honoured by code that asks for the key by name."""
    return Key("honoured", reader, note)


def no_effect(why: str) -> Key:
    return Key("no effect", lambda node, scope: None, why)


def refused(why: str, remedy: str = "Remove the key.", *, unless: tuple[str, ...] = ()) -> Key:
    """`unless` lists values that ask for nothing but the default."""

    def reader(node: Node, scope: Scope) -> Refusal | None:
        word = str(node.value).lower()
        if node.value in (None, "", [], {}) or str(BOOLEANS.get(word, word)).lower() in unless:
            return None
        return Refusal(node.fault(f"this is not supported. {why}", remedy))

    allowed = " or ".join(f"`{value}`" for value in unless)
    return Key("refused", reader, f"{why} {allowed} is accepted." if unless else why)


def read(reader: Reader, node: Node, scope: Scope) -> Node | None:
    """The node in its one form, or None once its fault is reported."""
    if node.tag == "!reset":
        return node
    try:
        value = reader(node, scope)
    except Fault as fault:
        scope.report.add(fault)
        return None
    except Skipped:
        return None
    return node.holding(value)


def wrong_kind(node: Node, wanted: str, remedy: str) -> Fault:
    kinds = {dict: "a mapping", list: "a list", str: "text", bool: "a boolean", type(None): "empty"}
    return node.fault(
        f"this must be {wanted}, not {kinds.get(type(node.value), 'a number')}.", remedy
    )


@dataclass(frozen=True)
class Record:
    """A mapping with fixed keys. `short` spells out the form that is one scalar."""

    keys: Mapping[str, Key]
    short: Callable[[Node, Scope], dict[str, Any]] | None = None
    required: tuple[str, ...] = ()
    # Another program defines its keys. Those that we do not know are kept, with no value.
    is_open: bool = False

    def __call__(self, node: Node, scope: Scope) -> dict[str, Node]:
        given = node.value
        if given is None and not self.required:
            return {}
        if self.short and not isinstance(given, dict | list):
            given = node.spelled_out(self.short(node, scope)).value
        if not isinstance(given, dict):
            example = next(iter(self.required or self.keys))
            raise wrong_kind(node, "a mapping", f"Indent keys below it, such as `{example}: ...`.")
        result = {}
        for name, child in given.items():
            if name not in self.keys:
                if self.is_open:
                    result[name] = child.holding(None)
                elif not name.startswith("x-"):
                    node.incomplete = True
                    scope.report.error(child, "Compose has no such key here.", self._hint(name))
            elif (value := read(self.keys[name].reader, child, scope)) is None:
                node.incomplete = True
            else:
                result[name] = value
        for name in self.required:
            if name not in result or result[name].tag == "!reset":
                if node.incomplete:
                    raise Skipped
                raise node.fault(f"`{name}` is missing.", "Add it.")
        return result

    def _hint(self, name: str) -> str:
        if "\xa0" in name:
            return "It holds a no-break space. Replace that with a plain one."
        otherwise = "Check its indentation. Keys of your own must begin with 'x-'."
        return suggest(name, self.keys, otherwise)

    def fields(self, node: Node) -> dict[str, Any]:
        """The copied keys that `node` sets, by the name of their field."""
        fields = {}
        for name, child in node.value.items():
            target, value = self.keys[name].copied_to, child.plain()
            if target is not None and value not in (None, ""):
                fields[target or name] = (
                    tuple(dict.fromkeys(value)) if isinstance(value, list) else value
                )
        return fields


class Skipped(Exception):
    """A value is unusable, for a reason that has been reported."""


@dataclass(frozen=True)
class Items:
    """A list. With `or_one`, a lone item will do."""

    item: Reader
    or_one: bool = False

    def __call__(self, node: Node, scope: Scope) -> list[Node]:
        given = node.value
        if self.or_one and isinstance(given, str):
            given = [node.spelled_out(given)]
        if not isinstance(given, list):
            raise wrong_kind(node, "a list", "Begin each item with '- ', on a line of its own.")
        items = [read(self.item, child, scope) for child in given if child.tag != "!reset"]
        node.incomplete = None in items
        return [item for item in items if item is not None]


@dataclass(frozen=True)
class Named:
    """A mapping whose keys the user chooses. `listed` reads an item of the form that is a list."""

    item: Reader
    listed: Callable[[Node, Scope], tuple[str, Any]] | None = None
    names: str = r"[a-zA-Z0-9._-]+"
    names_hint: str = "Use letters, digits, '.', '_' and '-'."

    def __call__(self, node: Node, scope: Scope) -> dict[str, Node]:
        if self.listed and isinstance(node.value, list):
            given = {}
            for child in node.value:
                with scope.report.catching():
                    name, value = self.listed(child, scope)
                    given[name] = child.spelled_out(value)
        elif isinstance(node.value, dict):
            given = node.value
        else:
            wanted = "a mapping or a list" if self.listed else "a mapping"
            raise wrong_kind(node, wanted, "Indent `name: ...` lines below it, or remove the key.")
        result = {}
        for name, child in given.items():
            if not re.fullmatch(self.names, name):
                # NAME=value, written as a key, may hold a password.
                shown = quoted(name) if given is node.value and "=" not in name else "this"
                child.key = child.key.partition("=")[0]
                scope.report.error(child, f"{shown} is not a valid name.", self.names_hint)
            elif (item := read(self.item, child, scope)) is not None:
                result[name] = item
            elif isinstance(self.item, Record):
                # The name stays known, so that its uses are not reported as well.
                result[name] = Node({}, child.file, child.line, child.key, incomplete=True)
        return result
