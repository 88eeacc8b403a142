"""A script that prints where a container's files differ from its image's.

    python -I -S comparing.py JOB

It runs as a root that can read all the files, and so it imports nothing of ours. It lists only the
folders that the two do not share, so the image's size costs nothing. The container runs on
meanwhile, so each name is opened in its folder's descriptor, and no link is followed.
"""

import contextlib
import json
import os
import resource
import stat
import sys
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Literal, NamedTuple

LONGEST = 64 << 20
TOO_MANY = 3

_LONGEST_PATH = 4096  # no program can name what lies deeper
_PIECE = 1 << 20
_FUSE_GONE, _FUSE_REPLACED = ".wh.", ".wh..wh..opq"


class Job(NamedTuple):
    # The folders of the container and of its image, the top one first.
    layers: list[str]
    image: list[str]
    # Which attributes its overlay goes by. An agent can set the others.
    marks: Literal["trusted", "user", "fuse"]
    volumes: dict[str, str]
    # Engines make these, and the folders above them, with nothing in them.
    made: list[str]
    ignored: list[str]
    untouched_before_ns: int


class Part(NamedTuple):
    """What one layer has at a path."""

    descriptor: int
    status: os.stat_result
    depth: int

    @property
    def path(self) -> str:
        return f"/proc/self/fd/{self.descriptor}"

    @property
    def inode(self) -> tuple[int, int]:
        return self.status.st_dev, self.status.st_ino

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)


# All that shows at a path, the top one first: folders that are merged, or a file and its data.
Entry = Sequence[Part]


class Tree:
    """Reads layers as an overlay does. A lone folder is read as it is."""

    def __init__(self, folders: Sequence[str], marks: str) -> None:
        opened = (os.open(each, os.O_PATH | os.O_DIRECTORY) for each in folders)
        self.root = [Part(each, os.fstat(each), depth) for depth, each in enumerate(opened)]
        self._is_layered = len(folders) > 1
        self._is_fuse = self._is_layered and marks == "fuse"
        self._prefixes = [f"{marks}.overlay"]
        if self._is_fuse:
            self._prefixes = ["trusted.overlay", "user.overlay", "user.fuseoverlayfs"]

    def names_in(self, folder: Part) -> list[str]:
        try:
            names = os.listdir(folder.path)  # noqa: PTH208
        except FileNotFoundError:  # it has just been deleted
            return []
        if self._is_fuse:
            return [each.removeprefix(_FUSE_GONE) for each in names if each != _FUSE_REPLACED]
        return names

    def at(self, path: str, held: contextlib.ExitStack, start: int = 0) -> Entry:
        entry: Entry = self.root[start:]
        for name in PurePosixPath(path).parts[1:]:
            entry = self.child(entry, name, held)
        return entry

    def child(self, parent: Entry, name: str, held: contextlib.ExitStack) -> Entry:
        folders, found = _folders(parent), list[Part]()
        for position, folder in enumerate(folders):
            if not (part := _open(folder, name, held)):
                if self._is_fuse and _open(folder, _FUSE_GONE + name, held):
                    break
                continue
            if self._is_whiteout(part) or (found and found[0].is_folder != part.is_folder):
                break
            found.append(part)
            if not self._shows_lower(part, held):
                break
            if old_name := self._mark(part, "redirect"):
                if old_name.startswith("/"):
                    return [*found, *self.at(old_name, held, part.depth + 1)]
                return [*found, *self.child(folders[position + 1 :], old_name, held)]
        return found

    def _is_whiteout(self, part: Part) -> bool:
        return self._is_layered and stat.S_ISCHR(part.status.st_mode) and not part.status.st_rdev

    def _shows_lower(self, part: Part, held: contextlib.ExitStack) -> bool:
        if part.depth == len(self.root) - 1:
            return False
        if not part.is_folder:
            return self._mark(part, "metacopy") is not None
        is_replaced = self._is_fuse and _open(part, _FUSE_REPLACED, held)
        return not is_replaced and self._mark(part, "opaque") != "y"

    def _mark(self, part: Part, name: str) -> str | None:
        for prefix in self._prefixes:
            with contextlib.suppress(OSError):
                return os.fsdecode(os.getxattr(part.path, f"{prefix}.{name}"))
        return None


def _open(folder: Part, name: str, held: contextlib.ExitStack) -> Part | None:
    try:
        descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder.descriptor)
    except OSError as error:
        if isinstance(error, FileNotFoundError) or len(os.fsencode(name)) > 255:
            return None
        raise
    held.callback(os.close, descriptor)
    return Part(descriptor, os.fstat(descriptor), folder.depth)


def _folders(entry: Entry) -> Entry:
    return entry if entry and entry[0].is_folder else ()


class Comparison:
    def __init__(self, job: Job) -> None:
        self._job, self._image = job, Tree(job.image, job.marks)
        made = [PurePosixPath(each) for each in (*job.made, *job.ignored)]
        self._made = {str(each) for path in made for each in (path, *path.parents)}
        self._found: dict[str, str] = {}
        self._length = 0

    def run(self) -> list[tuple[str, str]]:
        tree = Tree(self._job.layers, self._job.marks)
        self._compare("", tree, tree.root, self._image.root)
        for target, folder in self._job.volumes.items():
            tree = Tree([folder], self._job.marks)
            with contextlib.ExitStack() as held:
                self._compare(target, tree, tree.root, self._image.at(target, held))
        return sorted(self._found.items())

    def _compare(self, folder: str, tree: Tree, now: Entry, then: Entry) -> None:
        now, then = _folders(now), _folders(then)
        shared = {part.inode for part in now} & {part.inode for part in then}
        names = {
            name
            for its_tree, parts in ((tree, now), (self._image, then))
            for part in parts
            if part.inode not in shared
            for name in its_tree.names_in(part)
        }
        for name in names:
            path = f"{folder}/{name}"
            if path in self._job.ignored:
                continue
            with contextlib.ExitStack() as held:
                new, old = tree.child(now, name, held), self._image.child(then, name, held)
                if kind := self._kind(path, new, old):
                    self._add(path, kind)
                if len(path) < _LONGEST_PATH and path not in self._job.volumes:
                    self._compare(path, tree, new, old)

    def _kind(self, path: str, new: Entry, old: Entry) -> str | None:
        if new and old:
            return None if self._are_alike(new, old) else "changed"
        if new:
            return None if path in self._made and _is_blank(new[0]) else "added"
        return "deleted" if old else None

    def _are_alike(self, new: Entry, old: Entry) -> bool:
        ours, theirs = new[0].status, old[0].status
        if _facts(new[0]) != _facts(old[0]):
            return False
        if not stat.S_ISREG(ours.st_mode) or new[-1].inode == old[-1].inode:
            return True
        # Nobody can set a ctime, so this is the image's own, in a volume or a whole copy.
        is_untouched = ours.st_ctime_ns < self._job.untouched_before_ns
        if is_untouched and ours.st_mtime_ns == theirs.st_mtime_ns:
            return True
        return _have_same_data(new[-1], old[-1])

    def _add(self, path: str, kind: str) -> None:
        self._found[path] = kind
        self._length += len(json.dumps([path, kind]))
        if self._length > LONGEST:
            sys.exit(TOO_MANY)


def _facts(part: Part) -> tuple[object, ...]:
    status = part.status
    size = status.st_size if stat.S_ISREG(status.st_mode) else 0
    return status.st_mode, status.st_uid, status.st_gid, status.st_rdev, size, _link_of(part)


def _link_of(part: Part) -> str | None:
    is_link = stat.S_ISLNK(part.status.st_mode)
    return os.readlink("", dir_fd=part.descriptor) if is_link else None


def _is_blank(part: Part) -> bool:
    is_empty = stat.S_ISREG(part.status.st_mode) and not part.status.st_size
    return part.is_folder or is_empty or _link_of(part) == "/proc/mounts"


def _have_same_data(first: Part, second: Part) -> bool:
    if not stat.S_ISREG(first.status.st_mode):
        return False
    with open(first.path, "rb") as one, open(second.path, "rb") as other:  # noqa: PTH123
        while piece := other.read(_PIECE):
            if piece != one.read(_PIECE):
                return False
        return not one.read(1)


if __name__ == "__main__":
    sys.setrecursionlimit(4 * _LONGEST_PATH)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        json.dump(Comparison(Job(**json.loads(sys.argv[1]))).run(), sys.stdout)
    except OSError as error:
        sys.exit(str(error))
