"""A folder in a sandbox, to which the file tools are confined.

Every step runs inside the container. So even a link that is swapped in between the check and the
use leads only to the container's own files, never to the host's.
"""

from __future__ import annotations

import asyncio
import contextlib
import errno
import os
from collections.abc import AsyncIterator, Iterator, Mapping
from pathlib import PurePosixPath

from .._channel.session import GuestSession
from .._core.drafts import write_by_rename, write_tree_by_rename
from .._core.sandbox import session_of
from .._errors import SandboxError
from .._library import Sandbox
from .._model.session import FileInfo
from .._runtime.tasks import shielded
from ._refusals import Refusal, quoted


def relative_path(path: str) -> PurePosixPath:
    """Refuse what leaves a folder by its spelling alone."""
    parsed = PurePosixPath(path)
    if parsed.is_absolute() or ".." in parsed.parts:
        raise Refusal("path_escape", f"{quoted(path)} must be relative, and hold no '..'.")
    return parsed


def _escape_by_link(path: str) -> Refusal:
    return Refusal("path_escape", f"{quoted(path)} leads out of the workspace by a link.")


class Folder:
    def __init__(self, box: Sandbox, session: GuestSession, root: str) -> None:
        self.box = box
        self.root = PurePosixPath(root)
        # One write's undoing must not remove a parent folder that another is about to use.
        self.writing = asyncio.Lock()
        self._session = session

    @classmethod
    async def open(cls, box: Sandbox) -> Folder:
        session = session_of(box)
        assert isinstance(session, GuestSession)  # a tool core refuses a bridge
        return cls(box, session, await session.real_path(box.working_dir, user=None))

    async def read(self, path: str, limit: int) -> str:
        with _naming(path):
            spelled, root = str(self.root / relative_path(path)), str(self.root)
            try:
                data = await self._session.read_file(spelled, user=None, limit=limit, within=root)
            except OSError as error:
                if error.errno == errno.EXDEV:
                    raise _escape_by_link(path) from None
                raise
        try:
            return data.decode()
        except UnicodeDecodeError:
            raise Refusal("not_text", f"{quoted(path)} is not UTF-8 text.") from None

    async def write(self, path: str, data: bytes) -> None:
        """Write a file and its parents, or leave all as it was.

        If the sandbox is lost meanwhile, the write may have happened, or left a `.dash-draft-*`.
        """
        with _naming(path):
            async with self.writing:
                target = await self._locate(path)
                old = await self._find(target)
                if path.endswith("/") or (old and old.is_dir):
                    raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
                if old and old.kind != "file":
                    raise OSError(errno.EINVAL, "Not a regular file")
                # Without setuid and setgid, which a write in place would also clear.
                mode = old.mode & 0o777 if old and old.mode is not None else None
                async with self._undoing_parents(target, replacing=bool(old)):
                    await write_by_rename(self._session, str(target), data, mode)

    async def create_tree(self, path: str, files: Mapping[PurePosixPath, bytes]) -> None:
        """Make a new folder with all of these files, or leave all as it was."""
        with _naming(path):
            async with self.writing:
                target = await self._locate(path)
                if await self._find(target):
                    raise Refusal("already_exists", f"{quoted(path)} exists already.")
                async with self._undoing_parents(target):
                    tree = {str(name): (data, None) for name, data in files.items()}
                    await write_tree_by_rename(self._session, str(target), tree)

    async def discard(self, *paths: str) -> None:
        """Remove files of our own, as far as that can be done."""
        await self._undo({self.root / path for path in paths})

    async def _locate(self, path: str) -> PurePosixPath:
        spelled = self.root / relative_path(path)
        real = PurePosixPath(await self._session.real_path(str(spelled), user=None))
        if not real.is_relative_to(self.root) or ".." in real.parts:
            raise _escape_by_link(path)
        return real

    async def _find(self, path: PurePosixPath) -> FileInfo | None:
        try:
            return await self.box.stat(str(path))
        except FileNotFoundError:
            return None

    @contextlib.asynccontextmanager
    async def _undoing_parents(
        self, target: PurePosixPath, *, replacing: bool = False
    ) -> AsyncIterator[None]:
        """If the block fails, remove the folders that it made on the way to `target`."""
        made: set[PurePosixPath] = set()
        for parent in () if replacing else target.parents:
            if parent == self.root or await self._find(parent):
                break
            made.add(parent)
        try:
            yield
        except BaseException:
            await shielded(self._undo(made))
            raise

    async def _undo(self, made: set[PurePosixPath]) -> None:
        for path in sorted(made, reverse=True):
            with contextlib.suppress(OSError, SandboxError):
                await self._session.remove(str(path), user=None)


@contextlib.contextmanager
def _naming(path: str) -> Iterator[None]:
    """Make errors name the path that the agent gave, rather than a draft's."""
    try:
        yield
    except OSError as error:
        error.filename = path
        raise
