"""Network namespaces, and a thread that works inside them.

Only that thread ever leaves the host's network, so the rest of the process can connect to allowed
hosts and listen on published ports. A socket stays in the namespace in which it was made.
"""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar

from ..._runtime.once import per_process
from .libc import call_libc

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000
_visitor = per_process(lambda: ThreadPoolExecutor(1, "namespaces"))


async def _on_thread(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_visitor(), work)


class Namespace:
    """It lasts as long as this process does, or any that is in it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.path = f"/proc/{os.getpid()}/fd/{descriptor}"

    @classmethod
    async def make(cls, sysctls: Mapping[str, int]) -> Self:
        """A new one inherits the host's settings, so name all that matter."""

        def make() -> int:
            call_libc("unshare", _CLONE_NEWNET)
            for name, value in sysctls.items():
                _set(name, value)
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        return cls(await _on_thread(make))

    async def run(self, work: Callable[[], T]) -> T:
        def inside() -> T:
            call_libc("setns", self.descriptor, _CLONE_NEWNET)
            return work()

        return await _on_thread(inside)

    async def socket(self, kind: int, protocol: int = 0) -> socket.socket:
        made = await self.run(lambda: socket.socket(socket.AF_INET, kind, protocol))
        made.setblocking(False)
        return made


def _set(name: str, value: int) -> None:
    file = Path("/proc/sys/net", name)
    if (file.exists() or not name.startswith("ipv6/")) and file.read_text().strip() != str(value):
        file.write_text(str(value))


def processes_in(namespaces: list[Namespace]) -> Iterator[int]:
    wanted = {Path(each.path).readlink() for each in namespaces}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "ns/net").readlink() in wanted:
                yield int(process.name)
