"""Writes the steps that read files: COPY, ADD, and RUN with its mounts."""

import posixpath
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..._loading.build_inputs import digest_of
from ..._loading.dockerfiles.context import Folders, Match
from ..._loading.dockerfiles.judging import secret_ids
from ..._loading.dockerfiles.patterns import clean
from ..._loading.dockerfiles.steps import DEFAULT_SHELL, Command, Copy, Mount, Origin
from ..._model.project import Build
from . import build_context, quoting
from .build_context import BuildContext
from .host import Host

_SCRIPTS = "/dev/pipes"  # as under Docker
_LONGEST_ARGUMENT = (128 << 10) - 1  # the kernel's
_WILDCARD = re.compile(r"[*?[\\\ud800-\udfff]")

T = TypeVar("T")


@dataclass
class StepWriter:
    build: Build
    host: Host
    folders: Folders
    # What Podman knows each stage, image and remote context by.
    names: dict[Origin, str]
    context: BuildContext = field(default_factory=BuildContext)
    copies: int = 0

    def copy(self, step: Copy) -> Iterator[str]:
        flags = [quoting.flag(k, step.flags[k]) for k in ("chown", "chmod") if k in step.flags]
        if step.sources and (folder := self.folders.of(step.origin)):
            matches = [match for source in step.sources for match in folder.copied(source, step)]
            for some, to in _batches([(each.name, each) for each in matches], step.destination):
                yield from self._copy_ours(some, to, flags, "ADD" if step.unpacks else "COPY")
        else:
            for names, to in _batches(step.sources, step.destination):
                yield " ".join(["COPY", *self._from(step), *flags, quoting.paths([*names, to])])
        checksum = [quoting.flag(k, v) for k, v in step.flags.items() if k == "checksum"]
        for url in step.downloads:
            yield " ".join(["ADD", *flags, *checksum, quoting.paths([url, step.destination])])
        for documents, to in _batches(step.documents, step.destination):
            yield from self._copy_ours(documents, to, flags, "COPY")

    def _from(self, step: Copy) -> Iterator[str]:
        yield f"--from={self.names[step.origin]}"
        if "parents" in step.flags:
            yield "--parents"
        # Podman's patterns start at the stage's root, and Docker's at the source.
        for pattern in step.excludes:
            path = posixpath.join(clean(step.sources[0]), pattern.removeprefix("!"))
            yield quoting.flag("exclude", "!" * pattern.startswith("!") + path)

    def _copy_ours(
        self, sources: Sequence[tuple[str, Match | str]], to: str, flags: list[str], keyword: str
    ) -> Iterator[str]:
        self.copies += 1
        top, placed = f"copy{self.copies}", {}
        for number, (name, source) in enumerate(sources):
            if isinstance(source, Match) and source.entry.is_folder:
                name = "folder"
            elif _WILDCARD.search(name) and to.endswith("/") and keyword == "COPY":
                # Podman 4 takes such a name for a wildcard, unless it is inside a folder.
                name = f"folder/{name}"
            placed[f"{top}/{number:06}/{name}"] = source
        first, *others = placed
        paths = [f"{top}/*/*" if others or _WILDCARD.search(first) else first, to]
        yield " ".join([keyword, *flags, quoting.paths(paths)])
        for path, source in placed.items():
            self.context.add(path, source)
            if isinstance(source, Match) and not any(f.startswith("--chmod") for f in flags):
                yield from _with_special_modes(path, source, to, flags, keyword)

    def run(self, step: Command, earlier: object) -> str:
        """`earlier` describes all that has been written, which a mounted stage depends on."""
        flags = [self._mount(mount, earlier) for mount in step.mounts if self._is_given(mount)]
        if step.flags.get("network") == "none" != self.build.network:
            flags.append("--network=none")
        if any(mount.origin and not self.folders.of(mount.origin) for mount in step.mounts):
            # Podman's cache does not look into a mount. A secret that is not given mounts nothing.
            state = digest_of(earlier, dict(self.build.args), self.context.digest())
            flags.append(f"--mount=type=secret,id={state}")
        script = step.command
        if not isinstance(script, str):
            return " ".join(["RUN", *flags, quoting.argv(script)])
        is_text = not re.search("[\ud800-\udfff]", script)
        if step.is_program or not is_text or len(script.encode()) > _LONGEST_ARGUMENT:
            name = step.at.heredocs[0].name if step.is_program else "script"
            flags.append(self._script_mount(name, script))
            # By its interpreter, since our folder may be on a file system that runs nothing.
            first = script[2:].partition("\n")[0].strip().split(maxsplit=1)
            script = shlex.join([*(first if step.is_program else ["."]), f"{_SCRIPTS}/{name}"])
        is_plain = not re.search(r"\A(--|\[|\s|\Z)|<<|\n|\\\s*\Z", script)
        if is_plain and step.shell in (DEFAULT_SHELL, None) and len(script) < quoting.LONGEST_LINE:
            return " ".join(["RUN", *flags, script])
        return " ".join(["RUN", *flags, in_shell(step, script)])

    def _is_given(self, mount: Mount) -> bool:
        if mount.type == "secret":
            return mount.options["id"] in secret_ids(self.build)
        return mount.type != "ssh"

    def _script_mount(self, name: str, script: str) -> str:
        folder = f"script-{digest_of(name, script)}"
        self.context.add(f"{folder}/{name}", script)
        label = ",z" if self.host.selinux else ""
        return f"--mount=type=bind,source={folder},target={_SCRIPTS}{label}"

    def _mount(self, mount: Mount, earlier: object) -> str:
        items = [f"type={mount.type}", f"target={mount.target}"]
        items += [f"{k}={v}" for k, v in mount.options.items() if k in ("mode", "uid", "gid")]
        if mount.type == "secret":
            return quoting.flag("mount", ",".join([*items, f"id={mount.options['id']}"]))
        if (folder := self.folders.of(mount.origin)) and (match := folder.at(mount.source)):
            # Named by its contents, so that a change to them passes over Podman's cache.
            path = "mount-" + digest_of(build_context.digest(match), mount.writable and earlier)
            self.context.add(path, match)
            items += [f"source={path}", *(["z"] if self.host.selinux else [])]
        elif mount.origin:
            items += [f"from={self.names[mount.origin]}", f"source=/{mount.source}"]
        elif mount.type == "cache":
            ownership = [mount.options.get(key) for key in ("mode", "uid", "gid")]
            items.append(f"id={digest_of(mount.options.get('id') or mount.target, ownership)}")
            # Only on a server does a cache outlast its build, and meet another.
            if self.host.remote and mount.options.get("sharing", "shared").lower() != "shared":
                items.append("sharing=locked")
        elif size := mount.options.get("size"):
            items.append(f"tmpfs-size={size.lower().replace(' ', '').rstrip('ib')}")
        if not mount.writable:
            items.append("ro")
        elif mount.type == "bind":
            items.append("rw")
        return quoting.flag("mount", ",".join(items))


def _batches(sources: Sequence[T], destination: str) -> Iterator[tuple[Sequence[T], str]]:
    """Without a slash, Docker's first source decides whether the destination is a folder.

    Podman would always make one. This way it fails where Docker's files overwrite each other.
    """
    if len(sources) > 1 and not destination.endswith("/"):
        yield sources[:1], destination
        yield sources[1:], destination + "/"
    elif sources:
        yield sources, destination


def _with_special_modes(
    path: str, match: Match, to: str, flags: list[str], keyword: str
) -> Iterator[str]:
    """Podman clears setuid and setgid, unless a copy spells the mode out."""
    for name, entry in [("", match.entry), *match.inside.items()]:
        mode = entry.status.st_mode
        if stat.S_ISREG(mode) and mode & (stat.S_ISUID | stat.S_ISGID):
            paths = [f"{path}/{name}", posixpath.join(to, name)] if name else [path, to]
            words = [*flags, f"--chmod={stat.S_IMODE(mode):o}", quoting.paths(paths)]
            yield " ".join(["COPY" if name else keyword, *words])


def in_shell(step: Command, script: str) -> str:
    """Podman gives CMD and ENTRYPOINT to /bin/sh whatever SHELL says, so we name the shell."""
    if step.shell is None:
        raise step.at.fault(
            "the base image sets a SHELL, which we can read only in this user's own store.",
            "Repeat its SHELL line in this Dockerfile.",
        )
    return quoting.argv([*step.shell, script])
