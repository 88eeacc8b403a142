"""Rewrites a Dockerfile so that Podman builds what Docker would.

Base images become ids, found by Docker's rules. Heredocs, which the Podman of Debian 12 and of
Ubuntu 24.04 cannot read, become plain instructions.
"""

import json
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field

from ..._errors import ImageError

HEREDOC_CONTEXT = "dash-sandboxes-heredocs"

_WORD = re.compile(r"""(?:\\.|"(?:\\.|[^"\\])*"|'[^']*'|[^\s\\])+""", re.DOTALL)
_HEREDOC = re.compile(r"""\d*<<(-?)(["']?)([A-Za-z_][\w.-]*)\2""")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?)([-+])((?:[^{}]|\{[^{}]*\})*))?\})")
_FROM_FLAG = re.compile(r"(^--from=|^--mount=(?:.*,)?from=)([^,]+)")


@dataclass
class Heredoc:
    marker: str
    name: str
    quoted: bool
    content: str
    written: str  # as in the file, with the line that ends it


@dataclass
class Instruction:
    keyword: str
    flags: list[str]
    rest: str
    written: str
    heredocs: list[Heredoc] = field(default_factory=list)

    def line(self) -> str:
        return " ".join([self.keyword, *self.flags, self.rest]) + "\n"


@dataclass
class Rewritten:
    text: str = ""
    lowered: bool = False  # it had heredocs
    # Contents by path, for a build context named `HEREDOC_CONTEXT`.
    files: dict[str, str] = field(default_factory=dict)


def parse(text: str) -> Iterator[Instruction]:
    """Blank lines and comments come as instructions with no keyword."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    directive = re.match(r"(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*([`\\])", text, re.IGNORECASE)
    continued = re.compile(re.escape(directive[1] if directive else "\\") + r"[ \t]*\n\Z")
    lines = iter(re.findall(r".*\n", text + "\n"))
    for written in lines:
        if _is_blank(written):
            yield Instruction("", [], "", written)
            continue
        joined = written
        while (cut := continued.search(joined)) and (line := next(lines, "")):
            written += line
            joined = joined if _is_blank(line) else joined[: cut.start()] + line
        parts = re.fullmatch(r"\s*(\S+)\s*((?:--\S+\s+)*)(.*?)\s*", joined, re.DOTALL)
        assert parts
        instruction = Instruction(parts[1].upper(), parts[2].split(), parts[3], written)
        if instruction.keyword in ("RUN", "COPY", "ADD") and not _as_json(instruction.rest):
            for word in _WORD.findall(instruction.rest):
                if marker := _HEREDOC.fullmatch(word):
                    instruction.heredocs.append(_read_heredoc(marker, lines))
        yield instruction


def _is_blank(line: str) -> bool:
    return line.strip()[:1] in ("", "#")


def _as_json(text: str) -> list[str] | None:
    try:
        words = json.loads(text)
    except ValueError:
        return None
    return words if isinstance(words, list) else None


def _read_heredoc(marker: re.Match[str], lines: Iterator[str]) -> Heredoc:
    content = written = ""
    for line in lines:
        written += line
        line = line.lstrip("\t") if marker[1] else line
        if line == marker[3] + "\n":
            return Heredoc(marker[0], marker[3], bool(marker[2]), content, written)
        content += line
    raise ImageError(
        f"The Dockerfile's heredoc {marker[0]} never ends.",
        remedy=f"End it with a line that holds only {marker[3]}.",
    )


def expand(word: str, variables: Mapping[str, str]) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        is_set = bool(variables.get(name)) if match[3] else name in variables
        if match[4] == "+":
            return expand(match[5], variables) if is_set else ""
        return variables.get(name, "") if is_set or not match[4] else expand(match[5], variables)

    return _VARIABLE.sub(value, word if word[:1] not in ("'", '"') else word[1:-1])


@dataclass
class _Stage:
    name: str
    base: str
    platform: str | None
    instructions: list[Instruction]


async def rewrite(
    text: str,
    *,
    arguments: Mapping[str, str],
    platforms: Mapping[str, str],
    target: str | None,
    contexts: frozenset[str],
    resolve: Callable[[str, str | None], Awaitable[str]],
    lower_heredocs: bool,
) -> Rewritten:
    """`resolve` turns an image's name and platform into what to write in its place."""
    preamble, stages = _split(text, arguments, platforms)
    names = [stage.name for stage in stages]
    if not stages or (target and target.lower() not in names):
        return Rewritten(text)  # podman says what is wrong

    async def source(name: str, platform: str | None, before: int) -> str:
        if name.lower() in names[:before] or name.isdigit():
            index = int(name) if name.isdigit() else names.index(name.lower())
            needed.add(index)
            return name if name.isdigit() else name.lower()
        if name == "scratch" or name in contexts or not name or "$" in name:
            return name
        return await resolve(name, platform)

    # As under Docker, the images of stages that the target does not need are never fetched.
    needed = {names.index(target.lower()) if target else len(stages) - 1}
    for index, stage in reversed(list(enumerate(stages))):
        if index not in needed:
            continue
        opening = stage.instructions[0]
        opening.rest = await source(stage.base, stage.platform, index)
        opening.rest += f" AS {stage.name}" if stage.name else ""
        opening.written = opening.line()
        for instruction in stage.instructions[1:]:
            for position, flag in enumerate(instruction.flags):
                if (match := _FROM_FLAG.match(flag)) and "$" not in match[2]:
                    image = await source(match[2], stage.platform, index)
                    instruction.flags[position] = match[1] + image + flag[match.end() :]
                    instruction.written = instruction.line()

    result = Rewritten("".join(instruction.written for instruction in preamble))
    shells: dict[str, list[str]] = {}
    for stage in stages:
        shell = shells.get(stage.base.lower(), ["/bin/sh", "-c"])
        for instruction in stage.instructions:
            if instruction.keyword == "SHELL":
                shell = _as_json(instruction.rest) or shell
            if instruction.heredocs and lower_heredocs:
                result.lowered = True
                result.text += _without_heredocs(instruction, shell, result.files)
            else:
                result.text += instruction.written
                result.text += "".join(heredoc.written for heredoc in instruction.heredocs)
        shells[stage.name] = shell
    return result


def _split(
    text: str, arguments: Mapping[str, str], platforms: Mapping[str, str]
) -> tuple[list[Instruction], list[_Stage]]:
    preamble: list[Instruction] = []
    stages: list[_Stage] = []
    variables = dict(platforms)
    for instruction in parse(text):
        words = _WORD.findall(instruction.rest)
        if instruction.keyword == "FROM" and words:
            flags = dict(flag.partition("=")[::2] for flag in instruction.flags)
            platform = expand(flags.get("--platform", ""), variables) or None
            name = words[2].lower() if len(words) == 3 else ""
            stages.append(_Stage(name, expand(words[0], variables), platform, []))
        elif instruction.keyword == "ARG" and not stages:
            for name, has_default, default in (word.partition("=") for word in words):
                if name in arguments or has_default:
                    variables[name] = arguments.get(name, expand(default, variables))
        (stages[-1].instructions if stages else preamble).append(instruction)
    return preamble, stages


def _without_heredocs(instruction: Instruction, shell: list[str], files: dict[str, str]) -> str:
    heredocs, flags = instruction.heredocs, instruction.flags

    def save(heredoc: Heredoc) -> str:
        path = f"{len(files)}/{heredoc.name}"
        files[path] = heredoc.content
        return path

    if instruction.keyword == "RUN":
        if instruction.rest != heredocs[0].marker:
            script = instruction.rest + "\n" + "".join(heredoc.written for heredoc in heredocs)
        elif heredocs[0].content.startswith("#!"):
            # /dev is no part of the image, so the script leaves no trace, as under Docker.
            write = 'printf %s "$1" >/dev/shm/heredoc'
            interpreter = heredocs[0].content[2:].partition("\n")[0].split(maxsplit=1)
            argv = ["/bin/sh", "-c", f'{write} && shift && exec "$@" /dev/shm/heredoc', "sh"]
            words = [*argv, heredocs[0].content, *map(str.strip, interpreter)]
            return Instruction("RUN", flags, json.dumps(words), "").line()
        else:
            script = heredocs[0].content
        return Instruction("RUN", flags, json.dumps([*shell, script]), "").line()

    *sources, destination = _WORD.findall(instruction.rest)
    expands = any(not h.quoted and re.search(r"\$[\w{]|\\[$\\]", h.content) for h in heredocs)
    if expands or len(sources) != len(heredocs):
        raise ImageError(
            f"This Podman cannot build `{instruction.line().strip()}`: it reads no heredocs, and "
            "we can stand in for it only where a copied one holds no variables or other sources.",
            remedy="Install Podman 5 or later, or quote the name, as in <<'EOF', if the text is "
            "meant as it stands.",
        )
    paths = " ".join([*map(save, heredocs), destination])
    return Instruction("COPY", [f"--from={HEREDOC_CONTEXT}", *flags], paths, "").line()
