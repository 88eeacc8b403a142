"""Starts a guest in a container and hands back the byte stream to it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import socket
from collections.abc import Callable

from ..._errors import EngineError, UnknownUserError
from ..._runtime.loop import background
from .. import Stream
from .client import commands as cli
from .host import Host

_UNKNOWN_USER = re.compile(
    r"unable to find (user|group)|no matching entries in (passwd|group)|must be in range"
    r"|cannot set[gu]id|cannot set [gu]id|cannot setres[gu]id|set[gu]id.*invalid argument"
    r"|setgroups.*invalid argument|fchown.*invalid argument",
    re.IGNORECASE,
)
_KILLED = range(128 + 1, 128 + 65)
_GUESTS_WORDS = "dash-sandboxes guest: "
_CLIENT_EXIT_WAIT = 5.0


async def open_stream(
    host: Host, container: str, guest: str, user: str | None, hide: Callable[[str], str]
) -> Stream:
    # A remote client accepts --preserve-fds and passes nothing.
    direct = not host.remote and os.environ.get("_DASH_SANDBOXES_TRANSPORT") != "stdio"
    args = ["exec", "--workdir=/", *([f"--user={user}"] if user else [])]
    if direct:
        args += ["--detach", "--preserve-fds=1", container, guest, "serve", "3"]
    else:
        # Podman holds back a lone Ctrl-P, its detach key, and a remote one cannot be told not to.
        args += ["--interactive", container, guest, "serve", "0", "escaped"]

    try:
        ours, theirs = socket.socketpair()
    except OSError as error:
        raise EngineError(
            f"Cannot open a channel to {container}: {error.strerror}.",
            remedy="Raise `ulimit -n`, or run fewer sandboxes at once.",
        ) from error

    async def client() -> cli.Result:
        with theirs:
            async with cli.running(
                args,
                stdin=theirs.fileno(),
                stdout=asyncio.subprocess.DEVNULL if direct else theirs.fileno(),
                stdin_as_fd3=direct,
                hide=hide,
            ) as process:
                theirs.close()
                return await cli.result_of(process, hide)

    running = background(client())

    async def finish() -> str:
        await asyncio.wait([running], timeout=_CLIENT_EXIT_WAIT)
        if running.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                await running
            return ""
        result = running.result()
        if result.returncode < 0:  # something on the host did this, not the sandbox
            return f"podman was ended by signal {-result.returncode}"
        if result.ok:
            # A guest ends so only when its stream is closed, and podman does on SIGTERM.
            return "" if direct else "podman ended"
        if "Error:" not in result.stderr and _is_the_guests(result):
            return ""
        if _UNKNOWN_USER.search(result.stderr):
            who = f"user {user!r}" if user else "its own user"
            raise UnknownUserError(
                f"The sandbox cannot run commands as {who}: {result.complaint}",
                remedy="Name a user in the image's /etc/passwd, or a numeric id that it can have.",
            )
        return result.complaint

    return Stream(socket=ours, finish=finish, direct=direct, escaped=not direct)


def _is_the_guests(result: cli.Result) -> bool:
    """A guest that fails was killed, or says why. Any other code is podman's own."""
    return result.returncode in _KILLED or _GUESTS_WORDS in result.stderr
