"""A file or folder as one stream of bytes. The guest's twin is `_guest/trees.c`.

Each entry is a header (mode, size, mtime in ns, size of the name) and one path component, empty at
the top. A folder's entries follow it, up to one with mode 0. A file's contents or a link's target
follow in chunks (size, bytes), up to an empty one.
"""

import contextlib
import errno
import os
import secrets
import stat
import struct
from collections.abc import Generator, Iterator
from pathlib import Path

from .._model.session import FileInfo, kind_of
from .._runtime.logs import logger
from .frames import MAX_DATA, bad_frame

ENTRY = struct.Struct("<IQqI")
CHUNK = struct.Struct("<I")
_BATCH = 512 << 10
_MAX_NAME, _MAX_LINK, _MAX_DEPTH = 255, 4096, 256


def parse_listing(data: bytes, name: str = "") -> list[FileInfo]:
    entries, at = [], 0
    while at < len(data):
        if len(data) - at < ENTRY.size:
            raise bad_frame("half of a folder's entry")
        mode, size, mtime, name_size = ENTRY.unpack_from(data, at)
        at += ENTRY.size + name_size
        if at > len(data):
            raise bad_frame("half of a name")
        found = name or _checked_name(data[at - name_size : at])
        entries.append(FileInfo(found, kind_of(mode), size, mode & 0o7777, mtime / 1e9))
    return entries


def _checked_name(name: bytes) -> str:
    if name in (b"", b".", b"..") or b"/" in name or b"\0" in name:
        raise bad_frame(f"{name[:80]!r} as the name of a file")
    return name.decode(errors="surrogateescape")


class Packer:
    """Reads a host file or folder. Links inside it are sent as links, never followed."""

    def __init__(self, top: Path) -> None:
        info = top.stat()
        if not stat.S_ISDIR(info.st_mode) and not stat.S_ISREG(info.st_mode):
            raise OSError(errno.EINVAL, "Not a file or a folder", str(top))
        self._pieces = self._pack(str(top), "", info)

    def next_batch(self) -> bytes:
        """Empty at the end."""
        batch, size = [], 0
        for piece in self._pieces:
            batch.append(piece)
            if (size := size + len(piece)) >= _BATCH:
                break
        return b"".join(batch)

    def _pack(self, path: str, name: str, info: os.stat_result) -> Iterator[bytes]:
        if kind_of(info.st_mode) == "other":
            logger.warning("Left %r out of the upload: it is not a file, folder or link.", path)
            return
        encoded = os.fsencode(name)
        header = ENTRY.pack(info.st_mode, info.st_size, 0, len(encoded)) + encoded
        if stat.S_ISDIR(info.st_mode):
            entries = list(os.scandir(path))
            yield header
            for entry in entries:
                yield from self._pack(entry.path, entry.name, entry.stat(follow_symlinks=False))
            yield ENTRY.pack(0, 0, 0, 0)
        elif stat.S_ISLNK(info.st_mode):
            target = os.readlink(os.fsencode(path))  # noqa: PTH115 - Path would tidy the text
            yield header + CHUNK.pack(len(target)) + target + CHUNK.pack(0)
        else:
            fd = os.open(path, os.O_RDONLY | (os.O_NOFOLLOW if name else 0))
            try:
                yield header
                while data := os.read(fd, MAX_DATA):
                    yield CHUNK.pack(len(data))
                    yield data
                yield CHUNK.pack(0)
            finally:
                os.close(fd)


# Yields how many bytes it needs next, and is sent them.
_Parser = Generator[int, bytes, None]


class Unpacker:
    """Writes the guest's stream below `top`, and nowhere else.

    Names are single components, opened relative to their folder and never through a link. A file
    takes the place of an old one only when it is whole. Set-id bits are dropped.
    """

    def __init__(self, top: Path) -> None:
        self.is_done = False
        self._buffer = bytearray()
        self._parser = self._top(top)
        self._needed = next(self._parser)

    def feed(self, data: bytes) -> None:
        self._buffer += data
        at = 0
        with memoryview(self._buffer) as view:
            while not self.is_done and len(view) - at >= self._needed:
                start, at = at, at + self._needed
                try:
                    self._needed = self._parser.send(bytes(view[start:at]))
                except StopIteration:
                    self.is_done = True
        del self._buffer[:at]
        if self.is_done and self._buffer:
            raise bad_frame("data after the end of a download")

    def close(self) -> None:
        self._parser.close()

    def _top(self, top: Path) -> _Parser:
        mode, _, _, name_size = ENTRY.unpack((yield ENTRY.size))
        if name_size or kind_of(mode) not in ("directory", "file"):
            raise bad_frame("a download that is neither a file nor a folder")
        # The caller chose this path, so links in it are the caller's own.
        top = top.resolve() if mode & stat.S_IFDIR else top.absolute()
        top.parent.mkdir(parents=True, exist_ok=True)
        parent = os.open(top.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield from self._entry(parent, top.name or ".", mode, str(top), 0)
        finally:
            os.close(parent)

    def _entry(self, parent: int, name: str, mode: int, path: str, depth: int) -> _Parser:
        kind = kind_of(mode)
        try:
            if kind == "directory":
                yield from self._folder(parent, name, mode, path, depth)
            elif kind == "file":
                yield from _file(parent, name, mode)
            elif kind == "symlink":
                yield from _link(parent, name)
            elif (yield CHUNK.size) == CHUNK.pack(0):
                logger.warning("Left %r out of the download: not a file, folder or link.", path)
            else:
                raise bad_frame("contents for a special file")
        except OSError as error:
            if str(error.filename).startswith("/") and kind == "directory":
                raise
            raise OSError(error.errno, error.strerror, path) from None

    def _folder(self, parent: int, name: str, mode: int, path: str, depth: int) -> _Parser:
        if depth > _MAX_DEPTH:
            raise bad_frame("folders nested past the limit")
        with contextlib.suppress(FileNotFoundError):
            if stat.S_ISLNK(os.lstat(name, dir_fd=parent).st_mode):
                os.unlink(name, dir_fd=parent)
        is_new = False
        with contextlib.suppress(FileExistsError):
            os.mkdir(name, 0o700, dir_fd=parent)
            is_new = True
        fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        try:
            while (header := ENTRY.unpack((yield ENTRY.size)))[0]:
                if header[3] > _MAX_NAME:
                    raise bad_frame("a name past the limit")
                inner = _checked_name((yield header[3]))
                yield from self._entry(fd, inner, header[0], f"{path}/{inner}", depth + 1)
            if is_new:
                os.fchmod(fd, mode & 0o1777)
        finally:
            os.close(fd)


def _file(parent: int, name: str, mode: int) -> _Parser:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    written = name
    try:
        fd = os.open(name, flags, 0o600, dir_fd=parent)
    except FileExistsError:
        written = f".download-{secrets.token_hex(8)}"
        fd = os.open(written, flags, 0o600, dir_fd=parent)
    try:
        while size := CHUNK.unpack((yield CHUNK.size))[0]:
            if size > MAX_DATA:
                raise bad_frame("a chunk past the limit")
            data = yield size
            while data:
                data = data[os.write(fd, data) :]
        os.fchmod(fd, mode & 0o777)
        if written != name:
            os.replace(written, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        os.unlink(written, dir_fd=parent)
        raise
    finally:
        os.close(fd)


def _link(parent: int, name: str) -> _Parser:
    (size,) = CHUNK.unpack((yield CHUNK.size))
    target = (yield size) if 0 < size <= _MAX_LINK else b"\0"
    if b"\0" in target or (yield CHUNK.size) != CHUNK.pack(0):
        raise bad_frame("a link with no valid target")
    with contextlib.suppress(FileNotFoundError):
        os.unlink(name, dir_fd=parent)
    os.symlink(target, name, dir_fd=parent)
