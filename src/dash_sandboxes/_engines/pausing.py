"""Holds containers still: several at once, and with signals where one has no cgroup to freeze."""

import asyncio
import contextlib
import errno
import itertools
import os
import signal
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Protocol

from .._model.linux import stat_fields
from .._runtime.logs import warn_once
from .._runtime.tasks import shielded
from .worker.libc import call_libc

# One that waits for a disk stops only when that is done, and an agent can keep waking others.
_STOPPING_SECONDS = 2.0
_PIDFD_SEND_SIGNAL = 424  # on every architecture; Linux 5.1
_STILL = "TtZX"


class Pausable(Protocol):
    def paused(self) -> contextlib.AbstractAsyncContextManager[None]: ...


@contextlib.asynccontextmanager
async def all_paused(containers: Iterable[Pausable]) -> AsyncIterator[None]:
    async with contextlib.AsyncExitStack() as pauses:
        for container in containers:
            await pauses.enter_async_context(container.paused())
        yield


@contextlib.asynccontextmanager
async def stopped(first_pid: int | None) -> AsyncIterator[None]:
    """All that are in the pid namespace whose PID 1 this is. With None, it has ended."""
    held: dict[int, int] = {}
    try:
        if first_pid:
            try:
                await shielded(asyncio.to_thread(_stop_all, first_pid, held))
            except OSError as error:
                warn_once(
                    f"A sandbox could not be paused ({error.strerror}), so files that change "
                    "while it is copied may not fit together."
                )
        yield
    finally:
        # Children first, so that no shell wakes to find its job stopped.
        for process in reversed(held.values()):
            with contextlib.suppress(OSError):
                _send(process, signal.SIGCONT)
            os.close(process)


def _send(process: int, number: int) -> None:
    call_libc("syscall", _PIDFD_SEND_SIGNAL, process, int(number), None, 0)


def _stop_all(first_pid: int, held: dict[int, int]) -> None:
    """`held` gets a descriptor for each that we stop, by its pid inside, parents first."""
    proc, deadline = Path(f"/proc/{first_pid}/root/proc"), time.monotonic() + _STOPPING_SECONDS
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        # That folder is the container's, and only its own /proc shows no process of others'.
        shown, its, ours = (
            (each / "ns/pid").readlink()
            for each in (proc / "1", Path(f"/proc/{first_pid}"), Path("/proc/self"))
        )
        while shown == its != ours and (moving := _moving(proc)):
            if (left := deadline - time.monotonic()) < 0:
                raise TimeoutError(errno.ETIMEDOUT, "some of its processes do not stop")
            for pid, parent in moving.items():
                # A shell that still runs would see its job stop, and go on without it.
                if parent in moving and left > _STOPPING_SECONDS / 2:
                    continue
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    if pid not in held:
                        held[pid] = os.open(proc / str(pid), os.O_RDONLY | os.O_DIRECTORY)
                    _send(held[pid], signal.SIGSTOP)
            time.sleep(0.0002)


def _moving(proc: Path) -> dict[int, int]:
    """The parent of each process that has a thread which is not still. The oldest come first."""
    found = set()
    for entry in proc.glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            fields = _status(entry)
            others = () if fields[17] == "1" else map(_status, (entry / "task").iterdir())
            if any(each[0] not in _STILL for each in itertools.chain([fields], others)):
                found.add((int(fields[19]), int(entry.name), int(fields[1])))
    return {pid: parent for _, pid, parent in sorted(found)}


def _status(task: Path) -> list[str]:
    return stat_fields((task / "stat").read_text(errors="replace"))
