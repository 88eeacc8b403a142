"""Tells when a build would give another image. Both functions block."""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Hashable, Iterator
from pathlib import Path

from .._model.project import Build
from .dockerfiles.context import Entry, Folders, Match, contexts_of
from .dockerfiles.reading import config_errors, dockerfile_of, ignore_file, read_text
from .dockerfiles.stages import plan_of
from .dockerfiles.steps import Command, Copy
from .dockerfiles.words import UNKNOWN
from .file_names import is_remote
from .nodes import Fault, Node


def stamp(build: Build, *, whole_context: bool = False) -> Hashable:
    """It changes with any file that the build reads, and opens none of the context's."""
    with config_errors(build):
        text, place = dockerfile_of(build)
        ignoring = (ignore_file(build, each) for each in contexts_of(build))
        # A secret that is missing is for the build to report.
        secrets = (Path(each.file) for each in build.secrets if each.file)
        entries = _entries(build, None if whole_context else text, place)
        return digest_of(
            text,
            [read_text(file) for file in ignoring if file],
            [_version(file.stat()) for file in secrets if file.exists()],
            [(name, _version(entry.status)) for name, entry in entries],
        )


def fingerprint(
    build: Build, platform: str | None, *, whole_context: bool = False
) -> tuple[str, str]:
    """Digests of the recipe and of the files, which are the same in any checkout on any machine."""
    with config_errors(build):
        text, place = dockerfile_of(build)
        recipe = digest_of(
            build.dockerfile if text is None else text.replace("\r\n", "\n"),
            {each.name: is_remote(each.location) and each.location for each in contexts_of(build)},
            dict(build.args),
            dict(build.labels),
            sorted(secret.target or secret.name for secret in build.secrets),
            [build.target, platform, build.network, build.extra_hosts, build.shm_size],
        )
        entries = _entries(build, None if whole_context else text, place)
        return recipe, digest_of([(name, entry.content()) for name, entry in entries])


def _entries(build: Build, text: str | None, place: Node) -> Iterator[tuple[object, Entry]]:
    folders = Folders(build)
    matches = None
    if text is not None:
        with contextlib.suppress(Fault):  # the build reports it
            matches = list(_read(build, text, place, folders))
    if matches is None:
        matches = [each.at("") for each in map(folders.of, contexts_of(build)) if each]
    for number, match in enumerate(matches):
        if match:
            yield (number, match.name), match.entry
            yield from match.inside.items()


def _read(build: Build, text: str, place: Node, folders: Folders) -> Iterator[Match | None]:
    for step in plan_of(text, place, build).steps():
        if isinstance(step, Copy) and step.sources and (folder := folders.of(step.origin)):
            for source in step.sources:
                yield from [folder.at("")] if UNKNOWN in source else folder.copied(source, step)
        for mount in step.mounts if isinstance(step, Command) else ():
            if folder := folders.of(mount.origin):
                yield folder.at("" if UNKNOWN in mount.source else mount.source)


def _version(status: os.stat_result) -> tuple[int, ...]:
    """A folder's times also move with the files in it that are not read."""
    if stat.S_ISDIR(status.st_mode):
        return (status.st_mode,)
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]
