"""YAML text, or a mapping from Python, as nodes.

Compose's YAML parser is a port of libyaml, so libyaml's events give the same syntax. Scalars are
resolved here, by YAML 1.2 as Compose reads it: `no` and `22:22` are strings, and `0755` is octal.
"""

import functools
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

import yaml

from .. import limits
from ..nodes import FatalFault, Fault, Node, quoted

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CORE_TAG = "tag:yaml.org,2002:"
_WORDS: dict[str, object] = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0x[0-9a-f]+|0o[0-7]+|0b[01]+|(0[0-7]*)|[1-9][0-9]*)", re.IGNORECASE)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_USUAL_CAUSES = (
    (r"[ -]*\t", "the indentation holds a tab, which YAML forbids.", "Indent with spaces."),
    (r"[ -]*([^ :]*:)?\xa0", "there is a no-break space here.", "Replace it with a plain one."),
    (r"\s*```", "this is a Markdown fence, not YAML.", "Remove the lines of backticks."),
)


def resolve_scalar(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789" or len(text) > 300:
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        number = int(digits, 8 if match[2] else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and abs(float(digits)) != float("inf"):
        return float(digits)
    return text


@functools.lru_cache(maxsize=256)
def parse_yaml(text: str, file: str) -> tuple[tuple[Node, ...], tuple[Fault, ...]]:
    """The documents in `text`, and the faults that did not stop us reading it.

    Aliases share nodes, and so do callers: nothing here may be changed.
    """
    composer = _Composer(yaml.parse(text, Loader=_LOADER), file)
    try:
        return tuple(composer.documents()), tuple(composer.faults)
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text, file) from None
    except yaml.YAMLError:
        control = re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]", text)
        line = text.count("\n", 0, control.start()) + 1 if control else None
        raise Node(None, file, line).fault(
            "YAML does not allow this control character.",
            'Remove it, or write it as an escape in double quotes, such as "\\e".',
        ) from None


def _syntax_fault(error: yaml.MarkedYAMLError, text: str, file: str) -> Fault:
    # The parser's own message quotes the line, which may hold a password.
    lines = text.split("\n")
    number = min(error.problem_mark.line + 1 if error.problem_mark else 1, len(lines))
    began = error.context_mark.line + 1 if error.context_mark else number
    if "nesting depth" in (error.problem or ""):  # newer libyaml looks ahead, and gets there first
        check_size(Node(None, file, number), 0, limits.NESTING + 1)
    for suspect in (number, began, number - 1):
        for pattern, message, remedy in _USUAL_CAUSES:
            if 0 < suspect <= len(lines) and re.match(pattern, lines[suspect - 1]):
                return Node(None, file, suspect).fault(message, remedy)
    context = f" ({error.context} that began on line {began})" if error.context else ""
    return Node(None, file, number).fault(
        f"this is not valid YAML: {error.problem}{context}.",
        "Check the indentation, and quote any value that holds ': ' or begins with a symbol.",
    )


class _Composer:
    def __init__(self, events: Iterator[Any], file: str) -> None:
        self.events = events
        self.file = file
        self.faults: list[Fault] = []
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.count = 0

    def documents(self) -> Iterator[Node]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self.node(next(self.events), ())

    def node(self, event: Any, path: tuple[str, ...]) -> Node:
        node = Node(None, self.file, event.start_mark.line + 1, _key(path))
        before = self.count
        check_size(node, before, len(path))
        if isinstance(event, yaml.AliasEvent):
            return self.alias(event.anchor or "", node)
        self.count += 1
        if event.tag in ("!reset", "!override"):
            node.tag = event.tag
        elif event.tag not in (None, "!") and not event.tag.startswith(_CORE_TAG):
            self.faults.append(
                node.fault("'!' begins a YAML tag that Compose lacks.", "Put the value in quotes.")
            )
        if isinstance(event, yaml.ScalarEvent):
            node.written = event.value
            is_text = event.tag == _CORE_TAG + "str" or (event.style and not event.tag)
            node.value = event.value if is_text else resolve_scalar(event.value)
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = [self.node(item, (*path, f"[{i}]")) for i, item in enumerate(self.rest())]
        else:
            node.value = self.mapping(path)
        if event.anchor:
            self.anchors[event.anchor] = node, self.count - before
        return node

    def rest(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def alias(self, name: str, place: Node) -> Node:
        if name not in self.anchors:
            raise place.fault(
                "this alias names no anchor that is complete before it.",
                "Define the anchor (&name) further up, or quote a value that begins with '*'.",
            )
        node, size = self.anchors[name]
        self.count += size
        check_size(place, self.count, 0)
        return node

    def mapping(self, path: tuple[str, ...]) -> dict[str, Node]:
        own: dict[str, Node] = {}
        merged: dict[str, Node] = {}
        for event in self.rest():
            key = self.node(event, (*path, ""))
            if key.written is None:
                key.key = key.key.rstrip(".")
                raise key.fault("a key must be text.", "Quote a value that begins with '{' or '['.")
            name = key.written
            value = self.node(next(self.events), (*path, name[:100]))
            value = value.holding(value.value)
            value.line, value.key = key.line, key.key + name
            if name == "<<" and not getattr(event, "style", None):
                merged = self.merge_sources(value) | merged
            elif name not in own:
                own[name] = value
            elif len(self.faults) < limits.NESTING:
                self.faults.append(
                    value.fault(
                        f"{quoted(name)} is given twice, first on line {own[name].line}.",
                        "Join the two, or remove one.",
                    )
                )
        return merged | own

    def merge_sources(self, node: Node) -> dict[str, Node]:
        merged: dict[str, Node] = {}
        for source in reversed(node.value) if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise node.fault("only mappings can be merged.", "Write it like `<<: *defaults`.")
            merged |= source.value
        return merged


def _key(path: tuple[str, ...]) -> str:
    return ".".join(path).replace(".[", "[")[-300:]


def check_size(node: Node, count: int, depth: int) -> None:
    if depth > limits.NESTING:
        raise FatalFault(
            Node(None, node.file, node.line),
            f"this is nested more than {limits.NESTING} deep.",
            "Flatten it.",
        )
    if count > limits.VALUES:
        raise FatalFault(
            node,
            f"with its aliases expanded, the project holds more than {limits.VALUES:,} values.",
            "Look for aliases or includes that multiply each other.",
        )


def from_python(data: object) -> Node:
    count = 0

    def convert(value: object, key: str, depth: int) -> Node:
        nonlocal count
        count += 1
        node = Node(value, key=key)
        check_size(node, count, depth)
        if isinstance(value, Mapping):
            prefix = f"{key}." if key else ""
            node.value = {str(k): convert(v, f"{prefix}{k}", depth + 1) for k, v in value.items()}
        elif isinstance(value, list | tuple):
            node.value = [convert(v, f"{key}[{i}]", depth + 1) for i, v in enumerate(value)]
        elif isinstance(value, os.PathLike):
            node.value = node.written = os.fspath(value)
        elif isinstance(value, bool):
            node.written = str(value).lower()
        elif isinstance(value, str | int | float):
            node.written = str(value)
        elif value is not None:
            raise node.fault(
                f"a Compose project cannot hold a {type(value).__name__}.",
                "Use text, numbers, booleans, lists and dicts.",
            )
        return node

    return convert(data, "", 0)
