"""The files of a build context that Docker would see, and those that each step reads."""

import hashlib
import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._model.project import Build
from ..file_names import is_remote
from ..nodes import Node
from .patterns import Patterns, clean, compile_pattern, has_wildcard
from .reading import ignore_file, read_text
from .steps import Context, Copy, Origin

_MOST_LINKS = 255


@dataclass(frozen=True)
class Entry:
    path: str  # from the context's root
    file: Path
    status: os.stat_result
    rules: frozenset[int] = frozenset()  # of the ignore file, that fit it

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)

    def content(self) -> str:
        """A file's digest, a link's target, or else its kind."""
        if self.is_link:
            return f"link to {self.file.readlink()}"
        if not stat.S_ISREG(self.status.st_mode):
            return f"kind {stat.S_IFMT(self.status.st_mode)}"
        with self.file.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        return digest + " executable" * bool(self.status.st_mode & stat.S_IXUSR)


@dataclass(frozen=True)
class Match:
    """What a source names: a file, or a folder with all that is copied of it."""

    name: str
    entry: Entry
    # By their paths inside it. A folder comes before what it holds.
    inside: dict[str, Entry] = field(default_factory=dict)


class Folder:
    def __init__(self, location: str, ignored: Patterns) -> None:
        self._root = Entry("", Path(location), Path(location).stat())
        self._ignored = ignored

    def has(self, source: str) -> bool:
        return self._follow(clean(source)) is not None

    def at(self, path: str) -> Match | None:
        if not (entry := self._follow(path)):
            return None
        return Match(posixpath.basename(path), entry, dict(self._below(entry)))

    def copied(self, source: str, step: Copy) -> list[Match]:
        place = step.at.place
        top, kept = source, None
        if "parents" in step.flags:
            top, _, below = source.partition("/./") if "/./" in source else ("", "", source)
            kept = Patterns.of([(f"/{clean(below) or '**'}", place)])
        excluded = Patterns.of((pattern, place) for pattern in step.excludes)
        matches = filter(None, map(self.at, self._expand(clean(top), place)))
        filtered = [_filtered(match, kept, excluded) for match in matches]
        return [match for match in filtered if match.inside or kept is None]

    def _expand(self, source: str, place: Node) -> list[str]:
        paths = [""]
        for part in source.split("/"):
            if has_wildcard(part):
                pattern = compile_pattern(part, place)
                paths = [
                    posixpath.join(path, child.file.name)
                    for path in paths
                    if (folder := self._follow(path))
                    for child in self._children(folder)
                    if pattern.fullmatch(child.file.name)
                ]
            else:
                paths = [posixpath.join(path, part) for path in paths]
        return paths

    def _follow(self, path: str) -> Entry | None:
        """Links are followed as if the context were the whole file system."""
        trail, parts, links = [self._root], path.split("/"), 0
        while parts:
            part = parts.pop(0)
            if part == "..":
                trail = trail[:-1] or trail
            elif part not in ("", "."):
                entry = self._child(trail[-1], part)
                if entry is None or links > _MOST_LINKS:
                    return None
                if entry.is_link:
                    target, links = str(entry.file.readlink()), links + 1
                    trail = trail[:1] if target.startswith("/") else trail
                    parts[:0] = target.split("/")
                else:
                    trail.append(entry)
        return trail[-1]

    def _child(self, folder: Entry, name: str) -> Entry | None:
        path, file = posixpath.join(folder.path, name), folder.file / name
        is_hidden, rules = self._ignored.match(path, folder.rules)
        if is_hidden and not self._ignored.may_except_within(path):
            return None
        try:
            entry = Entry(path, file, file.lstat(), rules)
        except (FileNotFoundError, NotADirectoryError):
            return None
        # A hidden folder is there for the sake of what is let back in.
        if is_hidden and not (os.access(file, os.R_OK | os.X_OK) and any(self._children(entry))):
            return None
        return entry

    def _children(self, folder: Entry) -> Iterator[Entry]:
        names = sorted(file.name for file in folder.file.iterdir()) if folder.is_folder else []
        return filter(None, (self._child(folder, name) for name in names))

    def _below(self, folder: Entry, prefix: str = "") -> Iterator[tuple[str, Entry]]:
        for child in self._children(folder):
            yield prefix + child.file.name, child
            yield from self._below(child, f"{prefix}{child.file.name}/")


def _filtered(match: Match, kept: Patterns | None, excluded: Patterns) -> Match:
    if kept is None and not excluded.rules:
        return match
    wanted: set[str] = set()
    rules = {"": (frozenset[int](), frozenset[int]())}
    for path in match.inside:
        keeping, excluding = rules[posixpath.dirname(path)]
        is_kept, keeping = kept.match(path, keeping) if kept else (True, keeping)
        is_excluded, excluding = excluded.match(path, excluding)
        rules[path] = keeping, excluding
        while path and is_kept and not is_excluded:
            wanted.add(path)
            path = posixpath.dirname(path)
    return Match(match.name, match.entry, {k: v for k, v in match.inside.items() if k in wanted})


def contexts_of(build: Build) -> list[Context]:
    named = sorted(build.additional_contexts.items())
    return [Context(name, location) for name, location in [("", build.context), *named]]


class Folders:
    """A build's contexts on this machine."""

    def __init__(self, build: Build) -> None:
        self._build = build
        self._opened: dict[Context, Folder] = {}

    def of(self, origin: Origin | None) -> Folder | None:
        if not isinstance(origin, Context) or is_remote(origin.location):
            return None
        if origin not in self._opened:
            file = ignore_file(self._build, origin)
            lines = enumerate(read_text(file).split("\n") if file else [], 1)
            ignored = Patterns.of(
                (line.strip(), Node(None, str(file), number))
                for number, line in lines
                if line.strip() and not line.startswith("#")
            )
            self._opened[origin] = Folder(origin.location, ignored)
        return self._opened[origin]
