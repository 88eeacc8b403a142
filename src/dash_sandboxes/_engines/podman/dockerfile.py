"""Writes a Dockerfile's steps in the few forms that every Podman builds as Docker does.

Variables are expanded and images are ids by now, so Podman has nothing to interpret. That also
keeps its cache right, since it compares most instructions by their text.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ..._loading.dockerfiles import judging
from ..._loading.dockerfiles.context import Folders, contexts_of
from ..._loading.dockerfiles.stages import IMAGE_CONTEXT, PLATFORM_ARGUMENTS, Plan
from ..._loading.dockerfiles.steps import (
    DEFAULT_SHELL,
    Base,
    Command,
    Copy,
    Origin,
    Reference,
    Setting,
    Stage,
    Variables,
)
from ..._loading.dockerfiles.syntax import Instruction
from ..._loading.file_names import is_remote
from ..._loading.nodes import Fault
from ..._model.project import Build
from . import quoting
from .build_context import EMPTY, BuildContext
from .build_steps import StepWriter, in_shell
from .host import Host

# Before this Podman, what RUN writes under a volume is thrown away.
_KEEPS_VOLUMES = (5, 3)
# It passes if each path is new, or is a working directory that can be made again as it was.
_NOTHING_TO_LOSE = (
    'for p; do if [ "$p" = "$PWD" ]; then [ -O . ] && [ -z "$(ls -A)" ]; '
    'else [ ! -e "$p" ] && [ ! -L "$p" ]; fi || exit 1; done'
)


@dataclass(frozen=True)
class Line:
    text: str
    at: Instruction
    refusal: Fault | None = None  # what it means when this line fails


@dataclass
class Rewritten:
    lines: list[Line] = field(default_factory=list)
    context: BuildContext = field(default_factory=BuildContext)
    arguments: dict[str, str] = field(default_factory=dict, repr=False)
    remote_contexts: dict[str, str] = field(default_factory=dict)

    def text(self) -> str:
        written = []
        for line in self.lines:
            pieces = quoting.folded(line.text)
            if max(map(len, pieces)) > quoting.LONGEST_LINE:
                raise line.at.fault("a value is too long for Podman.", "Put it in a file.")
            written.append("\\\n".join(pieces) + "\n")
        return "".join(written)


def rewrite(plan: Plan, bases: Mapping[Reference, Base], build: Build, host: Host) -> Rewritten:
    """Raises `Fault`."""
    result = Rewritten(arguments=dict(build.args))
    names: dict[Origin, str] = {name: base.image.id for name, base in bases.items()}
    for number, context in enumerate(contexts_of(build)):
        if is_remote(context.location) and not context.location.startswith(IMAGE_CONTEXT):
            names[context] = f"remote{number}"
            result.remote_contexts[f"remote{number}"] = context.location
    steps = StepWriter(build, host, Folders(build), names, result.context)
    running = _with_runs_to_come(plan)
    written: dict[Stage, _StageWriter] = {}
    for stage in plan.stages:
        writer = written[stage] = _StageWriter(stage, steps, result)
        if isinstance(stage.base, Stage):
            writer.begin_after(written[stage.base])
        else:
            base = bases[stage.base] if isinstance(stage.base, Reference) else None
            writer.begin(base, will_run=stage in running)
        writer.write(is_target=stage is plan.stages[-1])
    return result


def _with_runs_to_come(plan: Plan) -> set[Stage]:
    found = set()
    for stage in reversed(plan.stages):
        if stage in found or any(step.at.keyword == "RUN" for step in stage.steps):
            found |= {stage, stage.base} if isinstance(stage.base, Stage) else {stage}
    return found


@dataclass
class _StageWriter:
    stage: Stage
    steps: StepWriter
    result: Rewritten
    lines: list[Line] = field(default_factory=list)
    # The stage's variables as Podman has them.
    environment: dict[str, str] = field(default_factory=dict)
    arguments: dict[str, str] = field(default_factory=dict)
    # They are declared at the very end, so that no RUN comes after one.
    volumes: list[str] = field(default_factory=list)
    # Podman keeps no layer for WORKDIR. The next RUN makes the folder, as whoever is the user then.
    owes_folder: bool = False

    def begin(self, base: Base | None, *, will_run: bool) -> None:
        is_old = self.steps.host.version < _KEEPS_VOLUMES
        if base and (base.triggers or (base.image.volumes and will_run and is_old)):
            # No instruction takes volumes or triggers off an image, so it is made again without.
            # Podman reads all of the base for that at each build, even a cached one.
            self._from("scratch")
            for text in _copy_of(base):
                self._add(text, self.stage.at)
            self.volumes = list(base.image.volumes)
            self._from(self._end())  # so that ENTRYPOINT finds an inherited CMD, and clears it
        else:
            self._from(base.image.id if base else "scratch")

    def begin_after(self, parent: "_StageWriter") -> None:
        assert self.stage.base
        self._from(self.steps.names[self.stage.base])
        self.volumes = list(parent.volumes)
        gone = {*self.environment, quoting.NEWLINE}
        self._declare({k: v for k, v in parent.arguments.items() if k not in gone}, self.stage.at)

    def write(self, *, is_target: bool) -> None:
        stage = self.stage
        for step in stage.steps:
            match step:
                case Variables() if step.at.keyword == "ARG":
                    self._declare(step.values, step.at)
                case Variables():
                    self._set(step.at.keyword, step.values, step.at)
                case Setting():
                    self._setting(step)
                case Copy():
                    self._copy(step)
                case Command() if step.at.keyword == "RUN":
                    self._run(step)
                case Command():
                    self._add(self._command(step), step.at)
        self._make_folder(stage.at)
        changed = {k: v for k, v in stage.environment.items() if self.environment[k] != v}
        self._set("ENV", changed, stage.at)
        if is_target:
            self._set("LABEL", self.steps.build.labels, stage.at)
            if self.volumes:
                self._add(f"VOLUME {quoting.paths(self.volumes)}", stage.at)
            for trigger in stage.triggers:
                self._add(f"ONBUILD {trigger.written}", trigger)
        self.steps.names[stage] = self._end()

    def _from(self, image: str) -> None:
        platform = [quoting.flag("platform", self.stage.platform)] if self.stage.platform else []
        self.environment, self.arguments = dict(self.stage.inherited), {}
        self._add(" ".join(["FROM", *platform, image]), self.stage.at)

    def _end(self) -> str:
        """Hands over a stage, and gives its name."""
        first, *others = self.lines
        name = f"stage{len(self.result.lines)}"
        self.result.lines += [Line(f"{first.text} AS {name}", first.at), *others]
        self.lines.clear()
        return name

    def _add(self, text: str, at: Instruction, refusal: Fault | None = None) -> None:
        if f"${{{quoting.NEWLINE}}}" in text and quoting.NEWLINE not in self.arguments:
            self.result.arguments[quoting.NEWLINE] = self.arguments[quoting.NEWLINE] = "\n"
            self.lines.append(Line(f"ARG {quoting.NEWLINE}", at))
        self.lines.append(Line(text, at, refusal))

    def _set(self, keyword: str, values: Mapping[str, str], at: Instruction) -> None:
        if values:
            self._add(f"{keyword} {quoting.pairs(values)}", at)
        if keyword == "ENV":
            self.environment |= values

    def _declare(self, values: Mapping[str, str], at: Instruction) -> None:
        # Under Docker a later ARG hides an ENV until the stage ends. Under Podman it never does.
        self._set("ENV", {k: v for k, v in values.items() if self.environment.get(k, v) != v}, at)
        words, given = [], self.result.arguments
        for name, value in values.items():
            if name in self.environment:
                continue
            # Podman has values of its own for these, which only a build argument replaces.
            if name in PLATFORM_ARGUMENTS and given.setdefault(name, value) != value:
                raise at.fault(f"Podman cannot give {name} two values.", "Use another name.")
            self.arguments[name] = value
            words.append(quoting.word(name) if name in given else quoting.pairs({name: value}))
        if words:
            self._add(" ".join(["ARG", *words]), at)

    def _setting(self, step: Setting) -> None:
        keyword = step.at.keyword
        if keyword in ("USER", "WORKDIR"):
            self._make_folder(step.at)
            self.owes_folder = keyword == "WORKDIR" and step.words != ("/",)
        if keyword == "VOLUME":
            self.volumes += step.words
        elif keyword == "SHELL":
            self._add(f"SHELL {quoting.argv(step.words)}", step.at)
        elif keyword == "MAINTAINER":
            self._add("MAINTAINER " + (step.words[0].rstrip("\\ \t") or "''"), step.at)
        elif step.words:
            self._add(" ".join([keyword, *map(quoting.word, step.words)]), step.at)

    def _make_folder(self, at: Instruction) -> None:
        if self.owes_folder:
            self._add(f"COPY {EMPTY} /", at)
        self.owes_folder = False

    def _copy(self, step: Copy) -> None:
        self._make_folder(step.at)
        # --link is left out. Docker too makes a plain copy of it, on its classic image store.
        for text in self.steps.copy(step):
            self._add(text, step.at)

    def _run(self, step: Command) -> None:
        if not step.command:
            return
        is_old = self.steps.host.version < judging.KEEPS_MOUNT_TARGETS
        targets = [each.target for each in step.mounts if is_old and judging.may_cover_files(each)]
        if targets:
            guard = quoting.argv([*DEFAULT_SHELL, _NOTHING_TO_LOSE, "sh", *targets])
            self._add(f"RUN {guard}", step.at, judging.covered_files(step.at).fault)
        elif step.mounts:
            self._make_folder(step.at)
        earlier = [line.text for line in (*self.result.lines, *self.lines)] if step.mounts else []
        self._add(self.steps.run(step, earlier), step.at)
        self.owes_folder = bool(targets)

    def _command(self, step: Command) -> str:
        keyword, command = step.at.keyword, step.command
        text = in_shell(step, command) if isinstance(command, str) else quoting.argv(command)
        if keyword != "HEALTHCHECK":
            return f"{keyword} {text}"
        if not command:
            return "HEALTHCHECK NONE"
        flags = [
            f"--{name}={value.replace('µ', 'u').replace('μ', 'u')}"
            for name, value in step.flags.items()
            # Podman refuses a zero, which to Docker is the default.
            if re.search("[1-9]", value)
            and (name != "start-interval" or self.steps.host.version >= (5, 1))
        ]
        return " ".join([keyword, *flags, "CMD", text])


def _copy_of(base: Base) -> Iterator[str]:
    """The instructions that give a stage an image's files and settings, but for its volumes."""
    image, check = base.image, base.image.healthcheck
    yield f"COPY --from={image.id} / /"
    settings = {
        "ENV": quoting.pairs(image.environment),
        "LABEL": quoting.pairs(base.labels),
        "EXPOSE": " ".join(map(quoting.word, base.ports)),
        "WORKDIR": image.working_dir and quoting.word(image.working_dir),
        "USER": image.user and quoting.word(image.user),
        "STOPSIGNAL": image.stop_signal and quoting.word(image.stop_signal),
        "SHELL": quoting.argv(base.shell) if base.shell and base.shell != DEFAULT_SHELL else "",
        "ENTRYPOINT": quoting.argv(image.entrypoint) if image.entrypoint else "",
        "CMD": quoting.argv(image.command) if image.command else "",
    }
    yield from (f"{keyword} {text}" for keyword, text in settings.items() if text)
    if check and check.test and check.test[0] != "NONE":
        kind, *command = check.test
        times = {"interval": check.interval, "timeout": check.timeout}
        times["start-period"] = check.start_period
        flags = [f"--{name}={seconds:f}s" for name, seconds in times.items() if seconds]
        flags += [f"--retries={check.retries}"] if check.retries else []
        shell = (base.shell or DEFAULT_SHELL) if kind == "CMD-SHELL" else ()
        yield " ".join(["HEALTHCHECK", *flags, "CMD", quoting.argv([*shell, *command])])
