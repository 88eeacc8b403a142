"""Works through the stages that a build needs, as Docker does, and gives their steps."""

import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ..._model.images import DEFAULT_PATH
from ..._model.project import Build
from .. import limits
from ..nodes import Node
from .mounts import read_mount
from .patterns import absolute
from .steps import Base, Command, Context, Copy, Origin, Reference, Setting, Stage, Step, Variables
from .syntax import Instruction, parse
from .words import UNKNOWN, Expander

PLATFORM_ARGUMENTS = tuple(
    side + part for side in ("BUILD", "TARGET") for part in ("PLATFORM", "OS", "ARCH", "VARIANT")
)
IMAGE_CONTEXT = "docker-image://"
_DOWNLOAD = re.compile(r"(https?|git|ssh)://|git@[^/]+:")
_MOST_STAGES_DEEP = 2 * limits.NESTING

Expand = Callable[[str], str]


@dataclass
class Plan:
    # Each comes after those that it uses, so the target is last.
    stages: list[Stage] = field(default_factory=list)
    images: dict[Reference, Instruction] = field(default_factory=dict)
    expander: Expander = field(default_factory=Expander)

    def steps(self) -> Iterator[Step]:
        return (step for stage in self.stages for step in stage.steps)


def plan_of(
    text: str,
    file: Node,
    build: Build,
    platforms: Mapping[str, str] | None = None,
    bases: Mapping[Reference, Base] | None = None,
) -> Plan:
    """What `platforms` and `bases` leave out is `UNKNOWN` in the steps. Raises `Fault`."""
    planner = _Planner(build, bases or {})
    planner.globals = dict(platforms or dict.fromkeys(PLATFORM_ARGUMENTS, UNKNOWN))
    planner.globals |= {k: v for k, v in build.args.items() if k in PLATFORM_ARGUMENTS}
    planner.split(parse(text, file), file)
    if build.target and build.target.lower() not in planner.names:
        raise file.fault("no stage has the name of `build.target`.", "Name one with FROM ... AS.")
    planner.stage(planner.numbers[build.target.lower()] if build.target else len(planner.names) - 1)
    return planner.plan


@dataclass
class _Planner:
    build: Build
    bases: Mapping[Reference, Base]
    plan: Plan = field(default_factory=Plan)
    globals: dict[str, str] = field(default_factory=dict)
    written: list[list[Instruction]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    numbers: dict[str, int] = field(default_factory=dict)
    done: dict[int, Stage] = field(default_factory=dict)
    depth: int = 0

    def split(self, instructions: list[Instruction], file: Node) -> None:
        if not any(at.keyword == "FROM" for at in instructions):
            raise file.fault("the Dockerfile has no FROM line.", "Begin it with FROM and an image.")
        opening = []
        for at in instructions:
            if at.keyword == "FROM":
                self.numbers[_stage_name(at)] = len(self.names)
                self.names.append(_stage_name(at))
                self.written.append([at])
            elif self.written:
                self.written[-1].append(at)
            elif at.keyword == "ARG":
                opening.append(at)
            else:
                raise at.fault("only ARG can come before the first FROM.", "Move it down.")
        self.globals["TARGETSTAGE"] = self.build.target or self.names[-1] or "default"
        for at in opening:
            self._arguments(at, self.globals, self._globally(at))

    def _globally(self, at: Instruction) -> Expand:
        return lambda word: self.plan.expander.word(word, self.globals.get, at)

    def stage(self, number: int) -> Stage:
        if number in self.done:
            return self.done[number]
        opening, *body = self.written[number]
        self.depth += 1
        if self.depth > _MOST_STAGES_DEEP:
            raise opening.fault("too many stages stand on each other.", "Merge some of them.")
        expand = self._globally(opening)
        platform = expand(opening.flag("platform")) or None
        name = expand(opening.plain_words()[0])
        if self.names[number] in self.build.additional_contexts:
            name, body = self.names[number], []
        if not name:
            raise opening.fault(
                "the image's name is empty.",
                "Declare its ARG above the first FROM, with a default or a value in `build.args`.",
            )
        base = None if name == "scratch" else self._origin(name, opening, number, platform)
        stage = Stage(at=opening, base=base, platform=platform)
        for at in [*self._inherit(stage), *body]:
            if at.trigger:
                stage.triggers.append(at.trigger)
            else:
                stage.steps.append(self._step(at, stage, number))
        self.depth -= 1
        self.plan.stages.append(stage)
        return self.done.setdefault(number, stage)

    def _origin(self, name: str, at: Instruction, before: int, platform: str | None) -> Origin:
        if name.lower() in self.names[:before]:
            return self.stage(before - 1 - self.names[:before][::-1].index(name.lower()))
        if UNKNOWN in name:  # as in `FROM base-$TARGETARCH`, so each stage that it may mean counts
            start, *_, end = name.lower().split(UNKNOWN)
            for number, other in enumerate(self.names[:before]):
                if other and other.startswith(start) and other.endswith(end):
                    self.stage(number)
        contexts = self.build.additional_contexts
        key = next((key for key in contexts if _familiar(key) == _familiar(name)), None)
        location = contexts[key] if key else IMAGE_CONTEXT + name
        if key and not location.startswith(IMAGE_CONTEXT):
            return Context(key, location)
        reference = Reference(location.removeprefix(IMAGE_CONTEXT), platform)
        self.plan.images.setdefault(reference, at)
        return reference

    def _source(self, name: str, at: Instruction, number: int) -> Origin:
        """What a `from` names."""
        if not name:
            return Context("", self.build.context)
        if "$" in name:
            raise at.fault(
                "Docker expands no variable in `from`.",
                "Add a stage `FROM ${NAME} AS other`, and name that.",
            )
        is_number = bool(re.fullmatch("[0-9]{1,9}", name))
        index = int(name) if is_number else self.numbers.get(name.lower())
        if index is None:
            return self._origin(name, at, 0, None)
        if index >= number:
            raise at.fault("`from` names no earlier stage.", "Move that stage above this one.")
        return self.stage(index)

    def _inherit(self, stage: Stage) -> list[Instruction]:
        """Takes the settings of the stage's base, and gives the triggers that it left."""
        base, triggers = stage.base, []
        stage.environment = {"PATH": DEFAULT_PATH}
        if isinstance(base, Stage):
            stage.environment, stage.variables = dict(base.environment), dict(base.variables)
            stage.knows_image, stage.working_dir = base.knows_image, base.working_dir
            stage.shell, stage.platform = base.shell, stage.platform or base.platform
            self.plan.expander.spend(len(base.variables), stage.at)
            triggers = base.triggers
        elif isinstance(base, Context):
            at = replace(stage.at, keyword="COPY")
            stage.steps.append(Copy(at=at, origin=base, sources=(".",), destination="/"))
        elif base and (found := self.bases.get(base)):
            stage.environment |= found.image.environment
            stage.working_dir, stage.shell = found.image.working_dir or "/", found.shell
            place = stage.at.place
            inside = Node(None, place.file, place.line, "the base image's ONBUILD")
            triggers = parse("\n".join(found.triggers), inside)
        elif base:
            stage.environment, stage.knows_image, stage.working_dir = {}, False, f"/{UNKNOWN}"
        stage.variables |= stage.environment
        stage.inherited = dict(stage.environment)
        return triggers

    def _step(self, at: Instruction, stage: Stage, number: int) -> Step:
        def lookup(name: str) -> str | None:
            return stage.variables.get(name, None if stage.knows_image else UNKNOWN)

        def expand(word: str) -> str:
            return self.plan.expander.word(word, lookup, at)

        def origin(name: str) -> Origin:
            return self._source(name, at, number)

        match at.keyword:
            case "ARG":
                return Variables(at, self._arguments(at, stage.variables, expand))
            case "ENV" | "LABEL":
                values = {expand(name): expand(value) for name, value in _pairs(at)}
                if at.keyword == "ENV":
                    stage.environment |= values
                    stage.variables |= values
                return Variables(at, values)
            case "COPY" | "ADD":
                documents = tuple(
                    (each.name, self.plan.expander.document(each.content, lookup, at))
                    if each.expands
                    else (each.name, each.content)
                    for each in at.heredocs
                )
                return replace(_copy(at, stage, expand, origin), documents=documents)
            case "RUN":
                given = at.every("mount")
                mounts = (read_mount(each, at, stage.working_dir, expand, origin) for each in given)
                return replace(_command(at, stage), mounts=tuple(mounts))
            case "CMD" | "ENTRYPOINT" | "HEALTHCHECK":
                return _command(at, stage)
        return Setting(at, _setting(at, stage, expand))

    def _arguments(self, at: Instruction, into: dict[str, str], expand: Expand) -> dict[str, str]:
        values = {}
        for name, has_default, default in (word.partition("=") for word in at.words()):
            if not name:
                raise at.fault("a name is missing.", "Write NAME=value, with no space around =.")
            if name in self.build.args:
                values[name] = into[name] = self.build.args[name]
            elif has_default or name in self.globals:
                values[name] = into[name] = expand(default) if has_default else self.globals[name]
        return values


def _stage_name(at: Instruction) -> str:
    match [word.lower() for word in at.plain_words()]:
        case [_]:
            return ""
        case [_, "as", name] if re.fullmatch(r"[a-z][a-z0-9_.-]*", name):
            return name
    raise at.fault(
        "it takes an image, and perhaps AS and a name that begins with a letter.",
        "Write it like FROM debian:12 AS base, with any comment on a line of its own.",
    )


def _familiar(name: str) -> str:
    return name.removeprefix("docker.io/").removeprefix("library/").removesuffix(":latest")


def _pairs(at: Instruction) -> list[tuple[str, str]]:
    words = at.words()
    if "=" not in words[0] and len(words) > 1:
        name, value = at.rest.split(maxsplit=1)
        return [(name, value)]
    if not all(word.find("=") > 0 for word in words):
        raise at.fault("each word must be NAME=value.", "Put a value with spaces in quotes.")
    return [word.partition("=")[::2] for word in words]


def _setting(at: Instruction, stage: Stage, expand: Expand) -> tuple[str, ...]:
    match at.keyword:
        case "WORKDIR":
            stage.working_dir = absolute(stage.working_dir, expand(at.rest))
            return (stage.working_dir,)
        case "SHELL":
            if not (shell := at.as_list()):
                raise at.fault("it takes a JSON list.", 'Write it like SHELL ["/bin/bash", "-c"].')
            stage.shell = tuple(shell)
            return stage.shell
        case "VOLUME":
            paths = tuple(expand(word.strip()) for word in at.plain_words())
            if not paths or not all(paths):
                raise at.fault("a path is empty.", "Give it a value, or remove it.")
            return paths
        case "EXPOSE":
            return tuple(port for word in at.plain_words() for port in expand(word).split())
    return (at.rest if at.keyword == "MAINTAINER" else expand(at.rest),)


def _command(at: Instruction, stage: Stage) -> Command:
    flags = {name: value for name, value in at.flags if name != "mount"}
    if at.keyword == "HEALTHCHECK":
        kind, *rest = at.rest.split(maxsplit=1)
        at = replace(at, rest="".join(rest))
        if (kind.upper(), bool(rest) and at.as_list() != []) not in (
            ("CMD", True),
            ("NONE", False),
        ):
            raise at.fault("it takes CMD and a command, or NONE.", "Write one of the two.")
    if (argv := at.as_list()) is not None or not at.rest:
        return Command(at, tuple(argv or ()), stage.shell, flags)
    if at.heredocs and at.rest == at.heredocs[0].marker:
        script = at.heredocs[0].content
        return Command(at, script, stage.shell, flags, is_program=script.startswith("#!"))
    script = "\n".join([at.rest, *(each.written + each.name for each in at.heredocs)])
    return Command(at, script, stage.shell, flags)


def _copy(at: Instruction, stage: Stage, expand: Expand, origin: Callable[[str], Origin]) -> Copy:
    words, markers = at.plain_words(), [each.marker for each in at.heredocs]
    if len(words) < 2 or not set(markers) <= set(words[:-1]):
        raise at.fault(
            "it takes sources and then a destination.",
            "End the line with the destination, and put no space after << in a heredoc's marker.",
        )
    *named, destination = (expand(word) for word in words if word not in markers)
    downloads = tuple(source for source in named if _DOWNLOAD.match(source))
    if downloads and at.keyword == "COPY":
        raise at.fault("a source cannot be a URL.", "Use ADD.")
    is_folder = posixpath.basename(destination) in ("", ".")
    path = absolute(stage.working_dir, destination)
    flags = {k: expand(v) for k, v in at.flags if k not in ("from", "exclude") and v != "false"}
    return Copy(
        at=at,
        origin=origin(at.flag("from")),
        sources=tuple(source for source in named if source not in downloads),
        destination=path.rstrip("/") + "/" if is_folder else path,
        downloads=downloads,
        flags={name: value for name, value in flags.items() if value},
        excludes=tuple(at.every("exclude")),
        unpacks=at.keyword == "ADD" and at.flag("unpack") != "false",
    )
