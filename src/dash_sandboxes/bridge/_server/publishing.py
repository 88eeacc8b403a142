"""The protocol's rules for `write_file` and `project`, which put their data in place at once."""

import contextlib
import posixpath

from ..._core.drafts import Tree, folders_of, stat_if_there, write_by_rename, write_tree_by_rename
from ..._model.session import Session
from .._protocol import wire
from .._protocol.wire import ErrorReply, Message


async def replace_file(session: Session, path: str, data: bytes, mode: int) -> None:
    existing = await stat_if_there(session, path)
    if path.endswith("/") or (existing and existing.is_dir):
        raise ErrorReply("is_dir", f"{path}: is a directory")
    await write_by_rename(session, path, data, mode)


async def project_tree(session: Session, path: str, tree: Tree) -> None:
    """Publish a tree where nothing is. Finding the same tree there is as good.

    Where folders cannot be renamed, as on Apptainer's overlay, files move in one by one, so a
    running command can see part of the tree.
    """
    if not await stat_if_there(session, path) and await _publish(session, path, tree):
        return
    if not await _holds(session, path, tree):
        raise ErrorReply("conflict", f"{path}: exists with other contents")


async def _publish(session: Session, path: str, tree: Tree) -> bool:
    """False if something else got there first."""
    try:
        await write_tree_by_rename(session, path, tree)
    except OSError:
        with contextlib.suppress(OSError):
            siblings = await session.list_dir(posixpath.dirname(path), user=None)
            if any(info.name == posixpath.basename(path) for info in siblings):
                return False
        raise
    return True


async def _holds(session: Session, path: str, tree: Tree) -> bool:
    root = await stat_if_there(session, path)
    if not root or not root.is_dir:
        return False
    missing, folders, pending = set(tree), folders_of(tree), [""]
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


def parse_file(entry: Message) -> tuple[bytes, int]:
    mode = wire.field(entry, "mode", int)
    if not 0 <= mode <= 0o7777:
        raise wire.MalformedError("mode must be from 0 to 4095")
    return wire.bytes_field(entry, "data"), mode or 0o644


def parse_tree(request: Message) -> Tree:
    tree: dict[str, tuple[bytes, int]] = {}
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
    if both := folders_of(tree) & tree.keys():
        raise ErrorReply("bad_path", f"{min(both)!r} is both a file and a folder")
    return tree
