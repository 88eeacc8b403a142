"""Makes a sandbox's text fit for our logs, traces and errors: no secrets, no control codes."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar

# Hiding values such as "1" or "true" would garble every message and protect nothing.
_SHORTEST_SECRET = 6
# The name of the variable that each line belongs to. Messages often hold only some lines of one.
_secrets: ContextVar[Mapping[str, str]] = ContextVar("dash_sandboxes_secrets")


@contextlib.contextmanager
def hiding(variables: Iterable[tuple[str, str]]) -> Iterator[None]:
    """Inside, and in the tasks that are started there, `redact` hides these values too."""
    lines = {
        line: name
        for name, value in variables
        for line in value.splitlines()
        if len(line) >= _SHORTEST_SECRET
    }
    token = _secrets.set({**_secrets.get({}), **lines})
    try:
        yield
    finally:
        _secrets.reset(token)


def redact(text: str) -> str:
    """For whatever an engine or a sandbox printed: each value is written as `${NAME}`."""
    names = _secrets.get({})
    present = sorted((line for line in names if line in text), key=len, reverse=True)
    if not present:
        return text
    return re.sub("|".join(map(re.escape, present)), lambda m: f"${{{names[m[0]]}}}", text)


def printable(text: str, *, keep: str = "") -> str:
    """Spell out control characters, so that others' text cannot steer a terminal."""
    return "".join(c if c.isprintable() or c in keep else ascii(c)[1:-1] for c in text)


def printable_lines(text: str) -> str:
    return printable(text.replace("\r\n", "\n"), keep="\n\t")
