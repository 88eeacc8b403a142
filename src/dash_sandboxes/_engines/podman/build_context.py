"""The context that Podman is given: for each step, a folder of just what Docker would read.

Podman reads ignore files, wildcards and links by other rules, and lets a mount see and change the
whole context. With the files chosen beforehand, it has nothing to decide.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..._loading.build_inputs import digest_of
from ..._loading.dockerfiles.context import Entry, Match

EMPTY = "empty"  # a folder that is always there


@dataclass
class BuildContext:
    # A folder of the user's comes before what it holds.
    _files: dict[str, Entry | str] = field(default_factory=dict)

    def add(self, path: str, source: Match | str) -> None:
        """`source` is something of the user's, or a file's text."""
        self._files.update(_contents(path, source))

    def digest(self) -> str:
        return digest_of([(path, _state(each)) for path, each in self._files.items()])

    def write(self, root: Path) -> None:
        (root / EMPTY).mkdir(parents=True)
        for path, source in self._files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).parent.chmod(0o755)  # whatever the umask
            _create(root / path, source)
        # Last, and from the inside out, since a folder may be read-only.
        for path, source in reversed(self._files.items()):
            if isinstance(source, str):
                (root / path).chmod(0o644)
            else:
                shutil.copystat(source.file, root / path, follow_symlinks=not source.is_link)


def _contents(path: str, source: Match | str) -> Iterator[tuple[str, Entry | str]]:
    if isinstance(source, str):
        yield path, source
    else:
        yield path, source.entry
        yield from ((f"{path}/{name}", entry) for name, entry in source.inside.items())


def digest(source: Match | str) -> str:
    return digest_of([(path, _state(each)) for path, each in _contents("", source)])


def _state(source: Entry | str) -> object:
    return source if isinstance(source, str) else (source.content(), source.status.st_mode)


def _create(path: Path, source: Entry | str) -> None:
    if isinstance(source, str):
        path.write_text(source, "utf-8", "surrogateescape")
    elif source.is_folder:
        path.mkdir()
    elif source.is_link or stat.S_ISREG(source.status.st_mode):
        shutil.copyfile(source.file, path, follow_symlinks=False)
    elif stat.S_ISFIFO(source.status.st_mode):
        os.mkfifo(path)
    else:  # a socket, of which Docker makes an empty file
        path.touch()
