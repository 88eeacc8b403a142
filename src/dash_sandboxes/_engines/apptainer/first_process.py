"""An instance's PID 1. It is Apptainer's own program, and no child of ours."""

import asyncio
import contextlib
import fcntl
import os
import signal
import struct
import weakref

import psutil

from ..._runtime.paths import read_if_there
from ..host_processes import is_running

# See pidfd_open(2). Linux keeps the status of a process that has been reaped since 6.15.
_PIDFD_GET_INFO, _PIDFD_INFO_EXIT = 0xC040FF0B, 1 << 3
_PIDFD_INFO = struct.Struct("=Q52xi")
_REAPING_SECONDS = 2.0


class FirstProcess(psutil.Process):
    def __init__(self, pid: int) -> None:
        super().__init__(pid)
        self._pidfd = -1
        with contextlib.suppress(AttributeError, OSError):
            self._pidfd = os.pidfd_open(pid)
            weakref.finalize(self, os.close, self._pidfd)

    def is_alive(self) -> bool:
        """It lets go of its mounts before it takes the other processes with it."""
        return is_running(self) and bool(read_if_there(f"/proc/{self.pid}/mounts"))

    async def was_killed(self) -> bool:
        """By a SIGKILL, which cannot come from inside. Other signals from there can end it."""
        deadline = asyncio.get_running_loop().time() + _REAPING_SECONDS
        with contextlib.suppress(OSError, ValueError):
            while asyncio.get_running_loop().time() < deadline:
                question = _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)
                known, status = _PIDFD_INFO.unpack(
                    fcntl.ioctl(self._pidfd, _PIDFD_GET_INFO, question)
                )
                if known & _PIDFD_INFO_EXIT:
                    return bool(status == signal.SIGKILL)
                await asyncio.sleep(0.05)
        return False
