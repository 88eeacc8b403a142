"""Runs programs for a process that also adopts what they leave behind.

A runtime exits once its container runs, and only a parent learns how that ends. So we reap every
child ourselves, which rules out the runner in `_runtime`.
"""

import asyncio
import contextlib
import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from ..._errors import EngineError
from ..worker.libc import call_libc, nameless_file
from .views import View

_SET_CHILD_SUBREAPER = 36
_MOST_UNCLAIMED = 4096
_LAST_WORDS = 4096


def plain_words(said: str) -> str:
    """Without the time, level and quotes that runc puts around a message."""
    return re.sub(
        r'(?m)^time="[^"]*" level=\w+ msg="(.*)"$', lambda m: m[1].replace('\\"', '"'), said
    )


class Children:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._endings: dict[int, asyncio.Future[int | None]] = {}
        # A container may end before we have read its pid.
        self._unclaimed: dict[int, int] = {}
        self._env = {
            k: v for k, v in os.environ.items() if k not in ("LISTEN_FDS", "NOTIFY_SOCKET")
        }
        # So that no descriptor that we pass on has a number which the child needs for another.
        while (null := os.open(os.devnull, os.O_RDWR)) < 5:
            pass
        self.null = null
        call_libc("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._loop.add_signal_handler(signal.SIGCHLD, self._reap)

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                pid, code = ended[0], os.waitstatus_to_exitcode(ended[1])
                if ending := self._endings.pop(pid, None):
                    ending.set_result(code)
                else:
                    self._unclaimed[pid] = code
                    if len(self._unclaimed) > _MOST_UNCLAIMED:
                        del self._unclaimed[next(iter(self._unclaimed))]

    def adopt(self, pid: int) -> asyncio.Future[int | None]:
        """Its exit code, negative for a signal, or None if another process has taken that."""
        ending = self._loop.create_future()
        if not Path(f"/proc/{pid}").exists():
            ending.set_result(self._unclaimed.pop(pid, None))
        else:
            self._endings[pid] = ending
        return ending

    async def run(
        self, argv: Sequence[str], descriptors: Sequence[int], view: View | None = None
    ) -> int:
        """It gets these as 0, 1, 2 and so on. A cancellation kills it."""
        with view.entered() if view else contextlib.nullcontext():
            pid = os.posix_spawnp(
                argv[0],
                list(argv),
                self._env,
                file_actions=[(os.POSIX_SPAWN_DUP2, ours, n) for n, ours in enumerate(descriptors)],
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them
            )
        ending = self._endings[pid] = self._loop.create_future()
        try:
            await asyncio.wait([ending])
        finally:
            if not ending.done():
                os.killpg(pid, signal.SIGKILL)
                await asyncio.wait([ending])
        return ending.result() or 0

    async def attempt(self, argv: Sequence[str], *more: int, view: View | None = None) -> str:
        """What it said was wrong, or "". It gets `more` as descriptors from 3 on."""
        with open(nameless_file(), "rb") as said:  # noqa: PTH123 - it has no path
            code = await self.run(argv, [self.null, self.null, said.fileno(), *more], view)
            text = os.pread(said.fileno(), _LAST_WORDS, 0).decode(errors="replace").strip()
        return (plain_words(text) or f"{argv[0]} ended with code {code}") if code else ""

    async def require(
        self, aim: str, argv: Sequence[str], remedy: str | None = None, view: View | None = None
    ) -> None:
        if said := await self.attempt(argv, view=view):
            raise EngineError(f"Could not {aim}: {said}", remedy=remedy)
