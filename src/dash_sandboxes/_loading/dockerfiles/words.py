"""Quotes, escapes and variables, as Docker reads them where no shell does."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from .. import limits
from ..nodes import FatalFault
from .syntax import Instruction

# Stands for text that only a base image or a host can tell. No valid text holds this character.
UNKNOWN = "\ud800"

Lookup = Callable[[str], str | None]

_NAME = re.compile(r"\d+|[@*#?$!-]|\w*")
_OPERATOR = re.compile(r"\}|:?[-+?]|##?|%%?|//?")
_ORDINARY = re.compile(r"""[^$"'\\`/}]*""")


@dataclass
class Expander:
    """It serves one Dockerfile, and bounds what all of its variables come to."""

    spent: int = 0
    # What patterns made of variables, by name. It may be most of a secret.
    derived: list[tuple[str, str]] = field(default_factory=list)

    def word(self, text: str, lookup: Lookup, at: Instruction) -> str:
        return _Reader(self, text, lookup, at, at.escape, "\"'").until("")

    def document(self, text: str, lookup: Lookup, at: Instruction) -> str:
        """A heredoc, in which quotes are plain characters."""
        return _Reader(self, text, lookup, at, "\\", "").until("")

    def spend(self, characters: int, at: Instruction) -> None:
        self.spent += characters
        if self.spent > limits.TEXT_CHARACTERS:
            raise FatalFault(
                at.place,
                f"{at.keyword}: with its variables expanded, the Dockerfile holds more than "
                f"{limits.TEXT_CHARACTERS >> 20} MiB of text.",
                "Look for ARG or ENV values that multiply each other.",
            )


@dataclass
class _Reader:
    owner: Expander
    text: str
    lookup: Lookup
    at: Instruction
    escape: str
    quotes: str
    position: int = 0
    depth: int = 0

    def _next(self) -> str:
        self.position += 1
        return self.text[self.position - 1 : self.position]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self.text, self.position)
        self.position = match.end() if match else self.position
        return match[0] if match else ""

    def until(self, end: str, *, keep_escapes: bool = False) -> str:
        """Reads up to a character, or to the end of the text for an empty one."""
        parts = [self._take(_ORDINARY)]
        while (character := self._next()) != end:
            if not character:
                raise self.at.fault(f"a closing {end} is missing.", "Add it.")
            if character == "$" and end != "'":
                parts.append(self._variable())
            elif character == self.escape and end != "'":
                following = self._next()
                is_plain = end == '"' and following not in ('"', "$", self.escape)
                parts.append((character if is_plain or keep_escapes else "") + following)
            elif character in self.quotes and end not in ('"', "'"):
                parts.append(self.until(character, keep_escapes=keep_escapes))
            else:
                parts.append(character)
            parts.append(self._take(_ORDINARY))
        return "".join(parts)

    def _variable(self) -> str:
        if self.text.startswith("{", self.position):
            self.position += 1
            self.depth += 1
            value = self._braced()
            self.depth -= 1
        else:
            name = self._take(_NAME)
            value = (self.lookup(name) or "") if name else "$"
        self.owner.spend(len(value), self.at)
        return value

    def _braced(self) -> str:
        name, operator = self._take(_NAME), self._take(_OPERATOR)
        if not name or not operator or self.depth > limits.NESTING:
            raise self.at.fault(
                f"Docker has no such form of a variable as this ${{{name}...}}.",
                "Use ${NAME}, or one of :- - :+ + :? ? # ## % %% / // after the name. "
                f"For a plain dollar sign, write {self.escape}$.",
            )
        value = self.lookup(name)
        if operator == "}":
            return value or ""
        if operator[0] in "#%/":
            return self._by_pattern(name, value or "", operator)
        word = self.until("}")
        if value and not value.strip(UNKNOWN):
            return UNKNOWN
        is_set = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "+":
            return word if is_set else ""
        if operator[-1] == "?" and not is_set:
            raise self.at.fault(
                f"the variable {name} is required, and has no value.",
                "Give it in `build.args`, or give its ARG a default.",
            )
        return (value or "") if is_set else word

    def _by_pattern(self, name: str, value: str, operator: str) -> str:
        replaces = operator[0] == "/"
        pattern = self.until("/" if replaces else "}", keep_escapes=True)
        replacement = self.until("}", keep_escapes=True) if replaces else ""
        if UNKNOWN in value + pattern:
            return UNKNOWN
        tokens = re.findall(r"\\.?|.", pattern, re.DOTALL)
        if any(token[0] == "\\" and token[1:] not in tuple("*?\\/}") for token in tokens):
            raise self.at.fault(
                f"the pattern for {name} escapes an ordinary character.", "Remove the backslash."
            )
        # The most that a search can cost, and that its result can hold.
        tries = len(value) if replaces and "*" in tokens else len(tokens)
        self.owner.spend(len(value) * (tries // 100 + len(replacement) + 1), self.at)
        if replaces:
            count = 0 if operator == "//" else 1
            result = _replace(_compile(tokens, longest=True), replacement, value, count)
        else:
            way = -1 if operator[0] == "%" else 1
            match = _compile(tokens[::way], longest=len(operator) == 2).match(value[::way])
            result = value[::way][match.end() if match else 0 :][::way]
        self.owner.derived.append((name, result))
        return result


def _compile(tokens: list[str], *, longest: bool) -> re.Pattern[str]:
    runs = [""]
    for token in tokens:
        if token == "*":
            runs.append("")
        else:
            runs[-1] += "." if token == "?" else re.escape(token[-1])
    # Only the last star has a choice to make, so the others need never be tried again.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    last = (".*" if longest else ".*?") + runs[-1] if len(runs) > 1 else ""
    return re.compile(runs[0] + middle + last)


def _replace(pattern: re.Pattern[str], replacement: str, value: str, count: int) -> str:
    end = -1

    def once(match: re.Match[str]) -> str:
        nonlocal end
        # Go, unlike Python, passes over an empty match that touches the one before it.
        touches, end = match.end() == end, match.end()
        return "" if touches else replacement

    return pattern.sub(once, value, count=count)
