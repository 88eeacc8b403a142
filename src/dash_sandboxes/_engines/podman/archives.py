"""The tar archives by which files get into a container that has no guest yet."""

import io
import tarfile
import time
from collections.abc import Iterable

from ..._guest import packaged_guest
from ..._model.project import Secret


def of_guest(architecture: str, name: str) -> bytes:
    return _archive([(_entry(name, 0o755), packaged_guest(architecture).read_bytes())])


def of_secrets(secrets: Iterable[tuple[Secret, bytes, int]]) -> bytes:
    members = []
    for secret, contents, mode in secrets:
        member = _entry(secret.target, mode)
        member.uid, member.gid = secret.uid or 0, secret.gid or 0
        members.append((member, contents))
    return _archive(members)


def of_folder(path: str) -> bytes:
    member = _entry(path, 0o755)
    member.type = tarfile.DIRTYPE
    return _archive([(member, b"")])


def _entry(path: str, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path.strip("/"))
    member.mode, member.mtime = mode, int(time.time())
    return member


def _archive(members: Iterable[tuple[tarfile.TarInfo, bytes]]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for member, data in members:
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
