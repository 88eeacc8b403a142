"""Puts a file in a sandbox in one step: no reader sees a part, and a failure leaves the old one."""

import contextlib
import posixpath
import secrets

from .._errors import SandboxError
from .._model.session import Session
from .._runtime.tasks import shielded


def draft_beside(path: str) -> str:
    return posixpath.join(posixpath.dirname(path), f".dash-draft-{secrets.token_hex(8)}")


async def write_by_rename(
    session: Session, path: str, data: bytes, *, user: str | None, mode: int | None = None
) -> None:
    draft = draft_beside(path)
    try:
        await session.write_file(draft, data, user=user, mode=mode)
        await session.rename(draft, path, user=user)
    except BaseException:
        with contextlib.suppress(OSError, SandboxError):
            await shielded(session.remove(draft, user=user))
        raise
