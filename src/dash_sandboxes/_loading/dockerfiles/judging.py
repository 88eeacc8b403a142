"""Says which steps no Podman builds as Docker does, and which need a newer one."""

import re
import stat
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..._errors import ImageError
from ..._model import image_names
from ..._model.project import Build
from ..file_names import is_remote
from ..nodes import Fault, Node, Report, quoted
from .context import Entry, Folder, Folders, contexts_of
from .patterns import Patterns, has_wildcard
from .reading import ignore_file
from .stages import IMAGE_CONTEXT, Plan, plan_of
from .steps import Command, Context, Copy, Mount, Reference
from .syntax import Instruction, require_own_frontend
from .words import UNKNOWN

# Before this Podman, whatever the image had at a mount's target is deleted after the RUN.
KEEPS_MOUNT_TARGETS = (4, 6)
UNREAD = (
    "we cannot read a Dockerfile in a remote context, so Podman may build it unlike Docker.",
    "Clone the repository, and name that folder as the context.",
)
_GIT = re.compile(r"(git|ssh)://|git@|[^?#]*\.git([?#]|$)")
_DURATION = re.compile(r"0|(([0-9]+\.?[0-9]*|\.[0-9]+)([nuµμm]?s|m|h))+")


@dataclass(frozen=True)
class Need:
    """A feature that only a newer Podman builds rightly."""

    at: Instruction
    feature: str
    version: tuple[int, int]
    otherwise: str
    is_certain: bool = True  # if not, only the build can tell whether the feature is used

    @property
    def fault(self) -> Fault:
        # Distributions have patched Podman 4 in too many ways to promise anything of one.
        name = "5" if self.version < (5, 1) else "{}.{}".format(*self.version)
        return self.at.fault(
            f"{self.feature} needs Podman {name} or later.",
            f"Install Podman {name} or later, or {self.otherwise}.",
        )


@dataclass
class Verdict:
    report: Report = field(default_factory=Report)
    needs: list[Need] = field(default_factory=list)


def review(
    text: str, file: Node, build: Build, platforms: Mapping[str, str] | None = None
) -> Verdict:
    """All that can be told without any image."""
    try:
        return judge(plan_of(text, file, build, platforms), file, build)
    except Fault as fault:
        return Verdict(Report(faults=[fault]))


def judge(plan: Plan, file: Node, build: Build) -> Verdict:
    verdict = Verdict()
    try:
        _warn_of_contexts(file, build, verdict.report)
        for found in _findings(plan, file, build):
            if isinstance(found, Need):
                verdict.needs.append(found)
            else:
                verdict.report.add(found)
    except Fault as fault:
        verdict.report.faults.append(fault)
    verdict.report.sort()
    return verdict


def require_a_name(reference: Reference, at: Instruction) -> None:
    try:
        image_names.spellings(reference.name)
    except ImageError as error:  # its text would show the build's arguments
        raise at.fault("this is not the name of an image.", str(error.remedy)) from None


def may_cover_files(mount: Mount) -> bool:
    return mount.type != "ssh" and not mount.target.startswith(("/run/secrets/", "/dev/"))


def covered_files(at: Instruction) -> Need:
    feature = "--mount over a path that the image already has"
    otherwise = "mount it at a new path, or remove the flag"
    return Need(at, feature, KEEPS_MOUNT_TARGETS, otherwise, is_certain=False)


def secret_ids(build: Build) -> set[str]:
    return {secret.target or secret.name for secret in build.secrets}


def _warn_of_contexts(file: Node, build: Build, report: Report) -> None:
    for context in contexts_of(build):
        if not is_remote(context.location):
            podmans = Path(context.location, ".containerignore")
            if podmans.exists() and not ignore_file(build, context):
                report.warn(
                    Node(None, str(podmans)),
                    "as under Docker, this file hides nothing from the build.",
                    "Rename it to .dockerignore.",
                )
        elif not context.location.startswith(IMAGE_CONTEXT):
            report.warn(
                file,
                "Podman fetches a remote context itself, with its .git and its ignored files.",
                UNREAD[1],
            )


def _findings(plan: Plan, file: Node, build: Build) -> Iterator[Fault | Need]:
    if frontend := build.args.get("BUILDKIT_SYNTAX"):
        require_own_frontend(frontend, file)
    for reference, at in plan.images.items():
        if UNKNOWN not in reference.name:
            require_a_name(reference, at)
    folders = Folders(build)
    for step in plan.steps():
        if isinstance(step, Copy):
            yield from _copy(step)
            if step.sources and (folder := folders.of(step.origin)):
                yield from _sources(step, folder)
        elif isinstance(step, Command):
            yield from _flags(step, build)
            for mount in step.mounts:
                yield from _mount(mount, step.at, build, folders)
            if any(map(may_cover_files, step.mounts)):
                yield covered_files(step.at)
    for trigger in plan.stages[-1].triggers:
        if trigger.heredocs or trigger.escape != "\\" or trigger.written.endswith("\\"):
            yield trigger.fault(
                "Podman cannot keep an ONBUILD that has a heredoc or another escape character.",
                "Write the trigger on one plain line.",
            )


def _copy(step: Copy) -> Iterator[Fault | Need]:
    at, mode = step.at, step.flags.get("chmod", "0")
    if UNKNOWN not in mode and not re.fullmatch("0*[0-7]{1,4}", mode):
        yield at.fault(
            "Podman takes only an octal --chmod.",
            "Write it like --chmod=755, or follow the line with RUN chmod.",
        )
    if any(map(_GIT.match, step.downloads)):
        yield at.fault("Podman does not add a Git repository as Docker does.", "Use RUN git clone.")
    elif step.downloads and "unpack" in step.flags:
        yield at.fault("Podman has no --unpack for a URL.", "Add the file, and RUN tar on it.")
    if "checksum" in step.flags:
        if len(step.downloads) != 1 or step.sources:
            yield at.fault("--checksum takes one URL and no other source.", "Split the line.")
        yield Need(at, "--checksum", (4, 8), "check the file with RUN sha256sum")
    if not step.sources or (
        isinstance(step.origin, Context) and not is_remote(step.origin.location)
    ):
        return
    if step.unpacks:
        yield at.fault("we cannot add files from a remote context.", "Use COPY, or a local one.")
    if "parents" in step.flags:
        yield Need(at, "--parents with --from", (5, 5), "copy each folder on a line of its own")
    if step.excludes:
        if len(step.sources) > 1 or has_wildcard(step.sources[0]) or "parents" in step.flags:
            yield at.fault(
                "with --from, Podman reads --exclude rightly only for one plain source.",
                "Copy each folder on a line of its own, with no wildcard and no --parents.",
            )
        yield Need(at, "--exclude with --from", (5, 4), "remove the files in that stage")


def _sources(step: Copy, folder: Folder) -> Iterator[Fault]:
    excluded = Patterns.of((pattern, step.at.place) for pattern in step.excludes)
    written = step.at.plain_words()
    for source in (source for source in step.sources if UNKNOWN not in source):
        if not has_wildcard(source) and not folder.has(source):
            yield _missing(step.at, quoted(source) if source in written else "a source")
        owns_unpacked = step.unpacks and "chown" in step.flags
        matches = folder.copied(source, step)
        if owns_unpacked and any(_is_archive(match.entry) for match in matches):
            yield step.at.fault(
                "Podman ignores --chown for the files that it unpacks from an archive.",
                "Remove the flag, and follow the line with RUN chown -R.",
            )
        files = (match.name for match in matches if not match.entry.is_folder)
        if any(excluded.match(name, frozenset())[0] for name in files):
            yield step.at.fault(
                "--exclude fits a source itself, and Docker applies it only inside folders.",
                "Name the folder as the source, or list the file in .dockerignore.",
            )


def _is_archive(entry: Entry) -> bool:
    is_file = stat.S_ISREG(entry.status.st_mode)
    return is_file and (entry.file.suffix in (".zst", ".tzst") or tarfile.is_tarfile(entry.file))


def _missing(at: Instruction, what: str) -> Fault:
    return at.fault(
        f"a file is missing: {what} is not in the build context, or .dockerignore hides it.",
        "Correct the path, which starts at the context, or let it in with a `!` line.",
    )


def _flags(step: Command, build: Build) -> Iterator[Fault | Need]:
    at = step.at
    for name, value in step.flags.items():
        if name == "device" or (name == "security" and value != "sandbox"):
            yield at.fault(
                f"--{name} is refused, since builds are never privileged.",
                "Remove it, or build the image elsewhere and name it as `image`.",
            )
        elif name == "network" and value not in ("default", "none", "host"):
            yield at.fault("--network has no such mode.", "Use default, none or host.")
        elif name == "network" and value == "host" != build.network:
            yield at.fault(
                "--network=host needs the build to allow it.",
                "Set `build.network: host` in a compose file, or remove the flag.",
            )
        elif name == "network" and value == "none" != build.network:
            yield Need(at, "--network=none", (4, 8), "set `build.network: none` for every step")
        elif at.keyword == "HEALTHCHECK" and value:
            if name == "retries" and not re.fullmatch("[0-9]{1,9}", value):
                yield at.fault("--retries is not a number.", "Write it like --retries=3.")
            elif name != "retries" and not _DURATION.fullmatch(value):
                yield at.fault(f"--{name} is not a duration.", f"Write it like --{name}=1m30s.")


def _mount(mount: Mount, at: Instruction, build: Build, folders: Folders) -> Iterator[Fault | Need]:
    folder = folders.of(mount.origin)
    if folder and UNKNOWN not in mount.source and not folder.has(mount.source):
        yield _missing(at, "the source of --mount")
    if not re.fullmatch(rf"[{UNKNOWN} -+\--~]*", mount.target + ("" if folder else mount.source)):
        yield at.fault(
            "Podman cannot mount a path that has a comma or is not ASCII.", "Choose another path."
        )
    if "env" in mount.options:
        yield at.fault(
            "Podman cannot put a secret in a variable, as `env` in --mount asks.",
            'Remove `env`, and begin the command with export NAME="$(cat /run/secrets/ID)";',
        )
    if "required" in mount.options and mount.type == "ssh":
        yield at.fault("a build has no SSH agent.", "Pass a key in `build.secrets` instead.")
    elif "required" in mount.options:
        name = mount.options["id"]
        if UNKNOWN not in name and name not in secret_ids(build):
            yield at.fault("a required secret is not given.", "List it in `build.secrets`.")
    if mount.type == "cache" and (mount.origin or mount.source):
        yield at.fault(
            "Podman does not fill a cache from `from` or `source` as Docker does.",
            "Use --mount=type=bind,rw for those files.",
        )
    elif mount.writable and not folder and mount.origin:
        yield Need(at, "a writable --mount of a stage or an image", (5, 4), "COPY the files")
