"""Putting a file or a tree in place at once: staged beside its target, then renamed."""

import asyncio
import contextlib
import errno
import posixpath

from ..._core.drafts import draft_beside, write_by_rename
from ..._errors import SandboxError
from ..._model.session import FileInfo, Session
from ..._runtime.tasks import shielded
from .._protocol import wire
from .._protocol.wire import ErrorReply, Message

# A tree's files by relative path: contents and mode.
Tree = dict[str, tuple[bytes, int]]


async def replace_file(session: Session, path: str, data: bytes, mode: int) -> None:
    existing = await _find(session, path)
    if path.endswith("/") or (existing and existing.is_dir):
        raise ErrorReply("is_dir", f"{path}: is a directory")
    await write_by_rename(session, path, data, user=None, mode=mode)


async def project_tree(session: Session, path: str, tree: Tree) -> None:
    """Publish a tree where nothing is. Finding the same tree there is as good."""
    if not await _find(session, path) and await _publish(session, path, tree):
        return
    if not await _holds(session, path, tree):
        raise ErrorReply("conflict", f"{path}: exists with other contents")


async def _publish(session: Session, path: str, tree: Tree) -> bool:
    """False if something else got there first."""
    staged = draft_beside(path)
    try:
        await session.make_dirs(staged, user=None)
        for name, (data, mode) in tree.items():
            await session.write_file(f"{staged}/{name}", data, user=None, mode=mode)
        await _move_tree(session, staged, path, tree)
    except BaseException as error:
        await shielded(discard(session, staged))
        siblings: list[FileInfo] = []
        if isinstance(error, OSError):
            with contextlib.suppress(OSError):
                siblings = await session.list_dir(posixpath.dirname(path), user=None)
        if any(info.name == posixpath.basename(path) for info in siblings):
            return False
        raise
    return True


async def _move_tree(session: Session, staged: str, path: str, tree: Tree) -> None:
    try:
        return await session.rename(staged, path, user=None)
    except OSError as error:
        if error.errno != errno.EXDEV or await _find(session, path):
            raise
    # An unprivileged overlay, such as Apptainer's, renames files but not always folders.
    await session.make_dirs(path, user=None)
    try:
        for folder in _folders(tree):
            await session.make_dirs(f"{path}/{folder}", user=None)
        for name in tree:
            await session.rename(f"{staged}/{name}", f"{path}/{name}", user=None)
    except BaseException:
        await shielded(discard(session, path))
        raise
    await discard(session, staged)


async def _holds(session: Session, path: str, tree: Tree) -> bool:
    root = await _find(session, path)
    if not root or not root.is_dir:
        return False
    missing, folders, pending = set(tree), _folders(tree), [""]
    while pending:
        prefix = pending.pop()
        for info in await session.list_dir(f"{path}/{prefix}", user=None):
            name = prefix + info.name
            if info.is_dir and name in folders:
                pending.append(f"{name}/")
                continue
            if info.kind != "file" or name not in tree or info.size != len(tree[name][0]):
                return False
            data = await session.read_file(f"{path}/{name}", user=None, limit=info.size)
            if data != tree[name][0]:
                return False
            missing.remove(name)
    return not missing


async def _find(session: Session, path: str) -> FileInfo | None:
    try:
        return await session.stat(path, user=None)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP):
            return None
        raise


async def discard(session: Session, path: str) -> None:
    """Remove what we staged, as far as the sandbox still lets us."""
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


def parse_file(entry: Message) -> tuple[bytes, int]:
    mode = wire.field(entry, "mode", int)
    if not 0 <= mode <= 0o7777:
        raise wire.MalformedError("mode must be from 0 to 4095")
    return wire.bytes_field(entry, "data"), mode or 0o644


def parse_tree(request: Message) -> Tree:
    tree: Tree = {}
    for entry in wire.field(request, "files", list):
        if not isinstance(entry, dict):
            raise wire.MalformedError("each of files must be an object")
        name = wire.field(entry, "path", str)
        normal = posixpath.normpath(name)
        outside = name.startswith("/") or ".." in name.split("/")
        if outside or normal == "." or name.endswith("/") or not wire.is_name(name):
            raise ErrorReply("bad_path", f"{name!r} does not name a file inside the tree")
        if normal in tree:
            raise ErrorReply("bad_path", f"{name!r} is in the tree twice")
        tree[normal] = parse_file(entry)
    if both := _folders(tree) & tree.keys():
        raise ErrorReply("bad_path", f"{min(both)!r} is both a file and a folder")
    return tree


def _folders(tree: Tree) -> set[str]:
    return {name[:at] for name in tree for at, letter in enumerate(name) if letter == "/"}
