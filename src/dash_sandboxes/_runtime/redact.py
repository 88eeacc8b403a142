"""Makes a sandbox's text fit for our logs, traces and errors: no secrets, no control codes."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

# Hiding values such as "1" or "true" would garble every message and protect nothing.
_SHORTEST_SECRET = 6


def hider(variables: Mapping[str, str]) -> Callable[[str], str]:
    """A function that writes each value in a text as `${NAME}`."""
    # Line by line, because logs and messages often hold only some lines of a value.
    names = {
        line: name
        for name, value in variables.items()
        for line in value.splitlines()
        if len(line) >= _SHORTEST_SECRET
    }

    def hide(text: str) -> str:
        present = sorted((line for line in names if line in text), key=len, reverse=True)
        if not present:
            return text
        return re.sub("|".join(map(re.escape, present)), lambda m: f"${{{names[m[0]]}}}", text)

    return hide


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control characters, so that others' text cannot steer a terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return printable(text.replace("\r\n", "\n"), keep="\n\t")
