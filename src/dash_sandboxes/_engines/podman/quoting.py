"""Writes values so that every Podman's Dockerfile parser reads them back as they are."""

import json
import re
from collections.abc import Iterable, Mapping

# A line cannot hold a line break, so a build argument does.
NEWLINE = "DASH_NEWLINE"
# Podman 4 takes a line of 64 KiB for the end of the file. A character can be four bytes.
LONGEST_LINE = 16_000
_ODD = re.compile(r"([^\w/.:,=-])")
_PIECE = re.compile(r".{4000,}?(?<!\\)(?=[^\s#])|.+", re.DOTALL)


def word(value: str) -> str:
    if re.fullmatch(r"[\w/.:*@][\w/.:*@+,=-]*", value, re.ASCII):
        return value
    return "'" + value.replace("'", "'\"'\"'").replace("\n", f"'${{{NEWLINE}}}'") + "'"


def pairs(values: Mapping[str, str]) -> str:
    return " ".join(f"{word(name)}={word(value)}" for name, value in values.items())


def flag(name: str, value: str) -> str:
    """Escapes are taken off a flag twice."""
    return f"--{name}=" + _ODD.sub(r"\\\\\\\1", value)


def argv(items: Iterable[str]) -> str:
    text = json.dumps(list(items), separators=(",", ":"))
    # So that it can be folded anywhere.
    is_long = len(text) > LONGEST_LINE
    return text.replace(" ", r"\u0020").replace("#", r"\u0023") if is_long else text


def paths(items: Iterable[str]) -> str:
    return argv(map(word, items))


def folded(line: str) -> list[str]:
    """Pieces to join with continuations. None begins as a comment or a blank line would."""
    return _PIECE.findall(line) if len(line) > LONGEST_LINE else [line]


def spellings(value: str) -> list[str]:
    """The forms in which a value can appear in what the functions above give, and in errors."""
    quoted = [line.replace("'", "'\"'\"'") for line in value.split("\n")]
    flagged = [_ODD.sub(r"\\\1", value), flag("", value).removeprefix("--=")]
    forms = [value, *quoted, *flagged]
    return [*forms, *(json.dumps(form)[1:-1] for form in forms)]
