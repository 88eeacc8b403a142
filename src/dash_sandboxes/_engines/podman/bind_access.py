"""Warns of mounted files that a rootless container cannot use, though Docker's could.

In it the account's own files belong to root. Other accounts' files belong to no one whom root may
act for, and the account's extra groups are lost.
"""

import asyncio
import collections
import contextlib
import functools
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ..._model.images import Image
from ..._model.plan import ContainerSpec, is_root
from ..._runtime.logs import not_enforced
from ..._runtime.once import Once
from .host import Host

# A data set may hold millions, and its files are seldom unlike the first.
_FILES_LOOKED_AT = 2000

_verdicts: Once[str | None] = Once()


async def warn(spec: ContainerSpec[Image], host: Host) -> None:
    service = spec.service
    if host.remote or not host.rootless or not service.has_usual_ids:
        return
    as_root = is_root(spec.user)
    in_root_group = as_root or bool(
        {spec.user.partition(":")[2], *service.group_add} & {"0", "root"}
    )
    for mount in spec.mounts:
        if mount.type != "bind" or mount.source is None:
            continue
        question = (host, Path(mount.source), not mount.read_only, as_root, in_root_group)
        work = functools.partial(asyncio.to_thread, _obstacle, *question)
        if obstacle := await _verdicts.get(question, work):
            _verdicts.results.pop(question, None)  # the user may put it right and try again
            who = "root" if as_root else f"user {spec.user!r}"
            not_enforced(f"In service {service.name!r}, {who} cannot {obstacle}")


def _obstacle(
    host: Host, source: Path, writable: bool, as_root: bool, in_root_group: bool
) -> str | None:
    rows = host.id_ranges("uidmap")
    mapped = [range(row["host_id"], row["host_id"] + row["size"]) for row in rows]

    def is_denied(path: Path, status: os.stat_result, wanted: int) -> bool:
        if status.st_uid == os.geteuid():
            if as_root:
                return False
        elif any(status.st_uid in ids for ids in mapped):  # a container made it
            return False
        shift = 3 if in_root_group and status.st_gid == os.getegid() else 0
        under_docker = as_root or os.access(path, wanted)
        return (status.st_mode >> shift) & wanted != wanted and under_docker

    for path, status in itertools.islice(_entries(source), _FILES_LOOKED_AT):
        if is_denied(path, status, os.R_OK | (os.X_OK if stat.S_ISDIR(status.st_mode) else 0)):
            return f"read {path}, {_why(status, f'chmod -R o+rX {source}')}"
        if writable and path == source and is_denied(path, status, os.W_OK):
            return f"write to {path}, {_why(status, f'chmod -R o+rwX {source}')}"
    return None


def _why(status: os.stat_result, command: str) -> str:
    if status.st_uid == os.geteuid():
        return (
            "because rootless Podman shows your files as root's. Copy the files in, or keep them "
            f"under a folder that is closed to others and run `{command}`."
        )
    return (
        "because it is another account's, and a rootless container has neither root's rights nor "
        "your extra groups. Mount a copy of your own."
    )


def _entries(source: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The shallowest first. Links below the source are followed in the container, not here."""
    folders = collections.deque([source])
    with contextlib.suppress(OSError):
        yield source, source.stat()
    while folders:
        with contextlib.suppress(OSError), os.scandir(folders.popleft()) as listing:
            for entry in listing:
                if not entry.is_symlink():
                    yield Path(entry), entry.stat()
                    if entry.is_dir():
                        folders.append(Path(entry))
