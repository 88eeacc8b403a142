"""Puts a file or a tree in a sandbox in one step, by renaming a draft. No draft is left."""

import asyncio
import contextlib
import errno
import posixpath
import secrets
from collections.abc import Mapping

from .._errors import SandboxError
from .._model.session import FileInfo, Session
from .._runtime.tasks import shielded

# A tree's files by relative path: contents and mode.
Tree = Mapping[str, tuple[bytes, int | None]]


async def write_by_rename(session: Session, path: str, data: bytes, mode: int | None) -> None:
    draft = _draft_beside(path)
    try:
        await session.write_file(draft, data, user=None, mode=mode)
        await session.rename(draft, path, user=None)
    except BaseException:
        with contextlib.suppress(OSError, SandboxError):
            await shielded(session.remove(draft, user=None))
        raise


async def write_tree_by_rename(session: Session, path: str, tree: Tree) -> None:
    draft = _draft_beside(path)
    try:
        await session.make_dirs(draft, user=None)
        for name, (data, mode) in tree.items():
            await session.write_file(f"{draft}/{name}", data, user=None, mode=mode)
        await _move_tree(session, draft, path, tree)
    except BaseException:
        await shielded(discard(session, draft))
        raise


async def _move_tree(session: Session, draft: str, path: str, tree: Tree) -> None:
    try:
        return await session.rename(draft, path, user=None)
    except OSError as error:
        if error.errno != errno.EXDEV or await stat_if_there(session, path):
            raise
    # An unprivileged overlay, such as Apptainer's, renames files but not always folders.
    await session.make_dirs(path, user=None)
    try:
        for folder in folders_of(tree):
            await session.make_dirs(f"{path}/{folder}", user=None)
        for name in tree:
            await session.rename(f"{draft}/{name}", f"{path}/{name}", user=None)
    except BaseException:
        await shielded(discard(session, path))
        raise
    await discard(session, draft)


async def stat_if_there(session: Session, path: str) -> FileInfo | None:
    try:
        return await session.stat(path, user=None)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP):
            return None
        raise


async def discard(session: Session, path: str) -> None:
    """Remove a folder of our own, as far as the sandbox still lets us."""
    with contextlib.suppress(OSError, SandboxError):
        async with asyncio.timeout(30):
            await _remove_tree(session, path)


async def _remove_tree(session: Session, path: str) -> None:
    with contextlib.suppress(NotADirectoryError):
        for info in await session.list_dir(path, user=None):
            if info.is_dir:
                await _remove_tree(session, f"{path}/{info.name}")
            else:
                await session.remove(f"{path}/{info.name}", user=None)
    await session.remove(path, user=None)


def folders_of(tree: Tree) -> set[str]:
    return {name[:at] for name in tree for at, letter in enumerate(name) if letter == "/"}


def _draft_beside(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f".dash-draft-{secrets.token_hex(8)}")
