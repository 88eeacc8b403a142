"""Files of NAME=value lines, in Compose's dialect, which python-dotenv's differs from."""

import re
from pathlib import Path

from ..nodes import Node
from .inputs import Scope
from .interpolation import Lookup, interpolate

_BLANK = r"[ \t\v\f\x85\xa0]"
_SKIPPED = re.compile(r"\s*(?:#.*\s*)*")
_NAME = re.compile(
    rf"(?:export{_BLANK}+)?([\w.\[\]-]+){_BLANK}*(?:([=:]){_BLANK}*|$)", re.MULTILINE
)
_VALUE = re.compile(
    r"'(?P<single>[^'\\]*(?:\\.[^'\\]*)*)'"
    r'|"(?P<double>[^"\\]*(?:\\.[^"\\]*)*)"'
    r"""|(?!['"])(?P<bare>[^\n]*)""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(0[0-3][0-7]{2}|.)", re.DOTALL)
_ESCAPED = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True)) | {"$": "$$"}


def read_variables(
    text: str, path: Path, scope: Scope, lookup: Lookup, found: dict[str, str]
) -> None:
    """Add the file's variables to `found`. References go to `lookup` first, then to `found`."""

    def known(name: str) -> str | None:
        value = lookup(name)
        return found.get(name) if value is None else value

    position, line, counted = 0, 1, 0
    while (skipped := _SKIPPED.match(text, position)) and skipped.end() < len(text):
        position = skipped.end()
        line, counted = line + text.count("\n", counted, position), position
        node = Node(None, str(path), line)
        scope.inputs.spend(128, node)
        name = _NAME.match(text, position)
        if not name:
            scope.report.error(
                node,
                "this line is not NAME=value.",
                "A name has no spaces or symbols. Quote a value that spans lines; "
                "begin a comment with #.",
            )
            position = text.find("\n", position) % (len(text) + 1)
        elif not name[2]:
            _inherit(name[1], lookup, found)
            position = name.end()
        else:
            node.key = name[1]
            value = _VALUE.match(text, name.end())
            if not value:
                raise node.fault("the quote is never closed.", "Close it.")
            with scope.report.catching():
                found[name[1]] = _value(value, node, scope, known)
            position = value.end()


def _value(match: re.Match[str], node: Node, scope: Scope, lookup: Lookup) -> str:
    if match["single"] is not None:
        return _ESCAPE.sub(lambda found: "'" if found[1] == "'" else found[0], match["single"])
    if match["double"] is not None:
        return interpolate(_ESCAPE.sub(_unescape, match["double"]), node, scope, lookup)
    return interpolate(match["bare"].partition(" #")[0].rstrip(), node, scope, lookup)


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1], 8)) if len(match[1]) == 4 else _ESCAPED.get(match[1], match[0])


def read_raw_variables(
    text: str, path: Path, scope: Scope, lookup: Lookup, found: dict[str, str]
) -> None:
    """`format: raw`: quotes and dollar signs mean nothing."""
    for number, line in enumerate(text.split("\n"), 1):
        name, equals, value = line.lstrip().partition("=")
        if name.startswith("#") or not (name or equals):
            continue
        if not re.fullmatch(r"\S+", name):
            scope.report.error(
                Node(None, str(path), number), "this line is not NAME=value.", "Correct the name."
            )
        elif equals:
            found[name] = value
        else:
            _inherit(name, lookup, found)


def _inherit(name: str, lookup: Lookup, found: dict[str, str]) -> None:
    if (value := lookup(name)) is not None:
        found[name] = value
