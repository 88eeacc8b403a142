"""Splits a Dockerfile into instructions, and holds them to the forms that Docker knows."""

import json
import re
from dataclasses import dataclass, field
from typing import Self

from ..nodes import Fault, Node, quoted, suggest

_COPY_FLAGS = ("chown", "chmod", "link", "exclude")
_FLAGS = {
    "ADD": (*_COPY_FLAGS, "checksum", "keep-git-dir", "unpack"),
    "COPY": (*_COPY_FLAGS, "from", "parents"),
    "FROM": ("platform",),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
    "RUN": ("mount", "network", "security", "device"),
    **dict.fromkeys(("ARG", "CMD", "ENTRYPOINT", "ENV", "EXPOSE", "LABEL", "MAINTAINER"), ()),
    **dict.fromkeys(("ONBUILD", "SHELL", "STOPSIGNAL", "USER", "VOLUME", "WORKDIR"), ()),
}
_SWITCHES = ("link", "parents", "keep-git-dir", "unpack")
_REPEATABLE = ("mount", "exclude", "device")
_MOST_FLAGS = 500
_DIRECTIVE = re.compile(r"\s*(#|//)\s*(syntax|escape|check)\s*=\s*(\S.*)", re.IGNORECASE)
_OWN_FRONTEND = re.compile(r"(.*/)?docker/dockerfile(-upstream)?([:@].*)?")
_HEREDOC = re.compile(r"\d*<<(-?)\s*([^<]+)")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_SPACE = " \t\v\f\r"


class _Lines:
    def __init__(self, lines: list[str]) -> None:
        self._numbered, self._number = enumerate(lines, 1), 0
        self._last = {line.strip(): number for number, line in enumerate(lines, 1)}

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[int, str]:
        self._number, line = next(self._numbered)
        return self._number, line

    def is_to_come(self, text: str) -> bool:
        return self._last.get(text, 0) > self._number


@dataclass(frozen=True)
class Heredoc:
    marker: str
    name: str
    expands: bool
    written: str
    content: str  # without the tabs that `<<-` takes off


@dataclass
class Instruction:
    place: Node
    keyword: str
    escape: str
    written: str  # on one line
    flags: list[tuple[str, str]] = field(default_factory=list)
    rest: str = ""
    heredocs: list[Heredoc] = field(default_factory=list)
    trigger: "Instruction | None" = None  # of ONBUILD

    def flag(self, name: str) -> str:
        return dict(self.flags).get(name, "")

    def every(self, flag: str) -> list[str]:
        return [value for name, value in self.flags if name == flag]

    def words(self) -> list[str]:
        """Split at white space outside quotes. Quotes and escapes stay."""
        return _word(self.escape).findall(self.rest)

    def plain_words(self) -> list[str]:
        """A JSON list's items, or else what white space divides, in quotes or not."""
        listed = self.as_list()
        return re.findall(f"[^{_SPACE}]+", self.rest) if listed is None else listed

    def as_list(self) -> list[str] | None:
        try:
            items = json.loads(self.rest) if self.rest.startswith("[") else None
        except (ValueError, RecursionError):
            return None
        if items and not all(
            isinstance(each, str) and not _NOT_TEXT.search(each) for each in items
        ):
            raise self.fault("the list holds more than strings.", "Put each item in double quotes.")
        return items

    def fault(self, message: str, remedy: str) -> Fault:
        return self.place.fault(f"{self.keyword}: {message}", remedy)


def parse(text: str, file: Node) -> list[Instruction]:
    lines = [line.rstrip("\r") for line in text.split("\n")]
    escape = _directives(lines, file)
    continued = re.compile(rf"(?<!{re.escape(escape)}){re.escape(escape)}[ \t]*\Z")
    numbered, instructions = _Lines(lines), []
    for number, line in numbered:
        if _is_blank(line):
            continue
        parts = []
        while cut := continued.search(line):
            parts.append(line[: cut.start()])
            line = next((each for _, each in numbered if not _is_blank(each)), "")
        if joined := "".join([*parts, line]).strip():
            instructions.append(_instruction(joined, _at(file, number), escape, numbered))
    return instructions


def require_own_frontend(name: str, place: Node) -> None:
    if not _OWN_FRONTEND.fullmatch(name):
        raise place.fault(
            "`syntax` names a frontend other than docker/dockerfile, and Podman runs none.",
            "Remove it if this is an ordinary Dockerfile. Otherwise build the image with Docker, "
            "and name it as `image`.",
        )


def _word(escape: str) -> re.Pattern[str]:
    pair = re.escape(escape) + "."
    return re.compile(rf"""(?:{pair}|"(?:{pair}|[^"])*+"?|'[^']*+'?|\S)++""")


def _at(file: Node, line: int) -> Node:
    """A Dockerfile inside another file is known by that file's line and key, and its own line."""
    if file.key:
        return Node(None, file.file, file.line, f"{file.key}, line {line}")
    return Node(None, file.file, line)


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _directives(lines: list[str], file: Node) -> str:
    """Checks the directives at the top, and gives the escape character. `check` lints nothing."""
    found: dict[str, str] = {}
    has_shebang = lines[0].startswith("#!")
    for number, line in list(enumerate(lines[:5], 1))[has_shebang:]:
        if not (match := _DIRECTIVE.fullmatch(line)):
            break
        name, value, place = match[2].lower(), match[3].strip(), _at(file, number)
        if name in found:
            raise place.fault(f"the directive `{name}` is given twice.", "Keep one.")
        if name == "syntax":
            require_own_frontend(value.split()[0], place)
        elif name == "escape" and value not in ("\\", "`"):
            raise place.fault("that cannot be the escape character.", "Use \\ or `.")
        found[name] = value
    return "\\" if has_shebang else found.get("escape", "\\")


def _instruction(text: str, place: Node, escape: str, lines: _Lines) -> Instruction:
    name, *others = re.split(f"[{_SPACE}]+", text, maxsplit=1)
    if name.upper() not in _FLAGS:
        remedy = suggest(name, _FLAGS, "If it continues the line above, end that one with \\.")
        raise place.fault(f"{quoted(name)} is not an instruction.", remedy)
    if _NOT_TEXT.search(text):
        raise place.fault("this is not UTF-8 text.", "Save the file as UTF-8.")
    found = Instruction(place, name.upper(), escape, text, rest="".join(others))
    _take_flags(found)
    if not found.rest and found.keyword not in ("CMD", "ENTRYPOINT", "RUN"):
        raise found.fault("nothing follows it.", "Give it an argument, or remove the line.")
    if found.keyword == "ONBUILD":
        if found.rest.split()[0].upper() in ("ONBUILD", "FROM", "MAINTAINER"):
            raise found.fault("that instruction cannot be a trigger.", "Remove the line.")
        found.trigger = _instruction(found.rest, place, escape, lines)
    elif found.keyword in ("RUN", "COPY", "ADD") and "<<" in text and found.as_list() is None:
        words = re.findall(r"""(?:\\.|"(?:\\.|[^"])*+"|'[^']*+'|<<[ \t]*|\S)++""", found.rest)
        markers = filter(None, map(_HEREDOC.fullmatch, words))
        found.heredocs = [each for marker in markers if (each := _heredoc(marker, found, lines))]
    return found


def _take_flags(instruction: Instruction) -> None:
    known, escape = _FLAGS[instruction.keyword], re.escape(instruction.escape)
    text = instruction.rest
    for match in _word(instruction.escape).finditer(text):
        if not (word := match[0]).startswith("--"):
            return
        if len(instruction.flags) > _MOST_FLAGS:
            raise instruction.fault(f"it has over {_MOST_FLAGS} flags.", "Split the line.")
        instruction.rest = text[match.end() :].lstrip()
        if word == "--":
            return
        bare = re.sub(rf"""(["'])((?:{escape}.|(?!\1).)*+)\1|({escape}.)""", r"\2\3", word[2:])
        name, has_value, value = re.sub(f"{escape}(.)", r"\1", bare).partition("=")
        if name not in known:
            remedy = suggest(f"--{name}", [f"--{each}" for each in known], "Remove it.")
            raise instruction.fault(f"the flag {quoted('--' + name)} is not known.", remedy)
        if name not in _REPEATABLE and instruction.every(name):
            raise instruction.fault(f"--{name} is given twice.", "Keep one.")
        if name in _SWITCHES:
            value = value.lower() if has_value else "true"
            if value not in ("true", "false"):
                raise instruction.fault(f"--{name} is neither true nor false.", "Write it alone.")
        elif not has_value:
            raise instruction.fault(f"--{name} has no value.", f"Write --{name}=VALUE.")
        instruction.flags.append((name, value))


def _heredoc(marker: re.Match[str], instruction: Instruction, lines: _Lines) -> Heredoc | None:
    name = re.sub(r"""\\(.)|["']""", r"\1", marker[2])
    # An older Docker leaves << and a space to the shell, and only that one builds such a file.
    if re.match(r"\d*<<-?\s", marker[0]) and not lines.is_to_come(name):
        return None
    expands = not re.search("[\"']", marker[2])
    if "/" in name or name in (".", ".."):
        raise instruction.fault("a heredoc is named like a path.", "Give it a name such as EOF.")
    written: list[str] = []
    content: list[str] = []
    for _, line in lines:
        trimmed = line.lstrip("\t") if marker[1] else line
        if trimmed == name:
            return Heredoc(marker[0], name, expands, "".join(written), "".join(content))
        written.append(line + "\n")
        content.append(trimmed + "\n")
    raise instruction.fault(
        f"the heredoc {quoted(marker[0])} never ends.",
        f"End it with a line that holds only {quoted(name)}, with no space before or after.",
    )
