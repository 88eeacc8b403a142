"""What a container uses when it has no cgroup of its own, as a rootless one under cgroups v1."""

import contextlib
import mmap

from .._model.engine import Stats
from .._model.linux import stat_fields
from .._model.session import Session

_TICKS_PER_SECOND = 100


async def usage_of(session: Session) -> Stats:
    """The sum over its processes, in which shared pages count twice."""
    pages = ticks = threads = 0
    for entry in await session.list_dir("/proc", user=None):
        if not entry.name.isdigit():
            continue
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            stat = await session.read_file(f"/proc/{entry.name}/stat", user=None, limit=4096)
            fields = stat_fields(stat.decode(errors="replace"))
            ticks += sum(map(int, fields[11:15]))  # its own, and its ended children's
            threads += int(fields[17])
            pages += int(fields[21])
    return Stats(
        memory_bytes=pages * mmap.PAGESIZE,
        memory_limit_bytes=None,
        cpu_seconds=ticks / _TICKS_PER_SECOND,
        pids=threads,
    )
