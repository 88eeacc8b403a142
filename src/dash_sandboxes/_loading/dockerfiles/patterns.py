"""Wildcards in a source's name, and the lists of patterns that `.dockerignore` holds."""

import contextlib
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from ..nodes import Node

_TOKEN = re.compile(r"\*\*/?|\\.|\[\^?(?:\\.|[^\]\\])+\]|.", re.DOTALL)


def has_wildcard(path: str) -> bool:
    return any(token[0] in "*?[" for token in _TOKEN.findall(path))


def clean(path: str) -> str:
    """From the root, which `..` cannot leave, and with no slash at either end."""
    return posixpath.normpath("/" + path).lstrip("/")


def absolute(working_dir: str, path: str) -> str:
    return "/" + clean(posixpath.join(working_dir, path))


def compile_pattern(pattern: str, place: Node) -> re.Pattern[str]:
    """`*` and `?` stay within a name, and `**` crosses folders."""
    tokens, parts = _TOKEN.findall(pattern), []
    is_plain_after_stars = not has_wildcard(pattern[2:])
    for index, token in enumerate(tokens):
        if token.startswith("**"):
            is_open = index == len(tokens) - 1 or (not index and is_plain_after_stars)
            parts.append(".*" if is_open and token == "**" else "(?:.*/)?")
        elif token in ("*", "?"):
            parts.append("[^/]*" if token == "*" else "[^/]")
        elif token[0] == "[":
            parts.append("[" + re.sub(r"\\(.)|([\[&~|])", _escaped, token[1:]))
        else:
            parts.append(re.escape(token[-1]))
    if not {"[", "\\"} & set(tokens):
        with contextlib.suppress(re.error):
            return re.compile("".join(parts), re.DOTALL)
    raise place.fault(
        "a pattern is malformed.", "Close each [ with ], and end no pattern with a backslash."
    )


def _escaped(match: re.Match[str]) -> str:
    return re.escape(match[1] or match[2])


@dataclass(frozen=True)
class _Rule:
    text: str
    pattern: re.Pattern[str]
    is_exception: bool


@dataclass(frozen=True)
class Patterns:
    """The last rule that fits a path decides. One that fitted its folder fits it too."""

    rules: tuple[_Rule, ...] = ()

    @classmethod
    def of(cls, lines: Iterable[tuple[str, Node]]) -> Self:
        rules = []
        for line, place in lines:
            text = line.removeprefix("!").strip()
            if not text:
                raise place.fault("a pattern is empty.", "Put a path after it, or remove it.")
            text = posixpath.normpath(text).lstrip("/") or "/"
            rules.append(_Rule(text, compile_pattern(text, place), line.startswith("!")))
        return cls(tuple(rules))

    def match(self, path: str, above: frozenset[int]) -> tuple[bool, frozenset[int]]:
        """Whether the path is matched, and the rules to give as `above` for what is in it."""
        matched, fitted = False, set(above)
        for index, rule in enumerate(self.rules):
            # Docker tries only the rules that would change its answer, and inherits only those.
            if index in above or (rule.is_exception == matched and rule.pattern.fullmatch(path)):
                matched = not rule.is_exception
                fitted.add(index)
        return matched, frozenset(fitted)

    def may_except_within(self, folder: str) -> bool:
        inside = folder + "/"
        starts = (re.split(r"[*?[\\]", rule.text)[0] for rule in self.rules if rule.is_exception)
        return any(start.startswith(inside) or inside.startswith(start) for start in starts)
