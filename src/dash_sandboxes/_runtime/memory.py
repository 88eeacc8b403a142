"""How much memory this process can have."""

import contextlib
import math
import resource
from pathlib import Path

from .paths import read_if_there

# What is read without a look at the host's memory, which costs more than a small call.
SURELY_FITS = 128 << 20


def free_memory() -> int:
    """The bytes that we can still take, under the machine's, the cgroup's and our own limits."""
    import psutil

    used = psutil.Process().memory_info()
    free = [psutil.virtual_memory().available, memory_ceiling() - used.rss]
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, used.rss)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            free.append(limit - taken)
    return max(int(min(free)), 0)


def memory_ceiling(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> float:
    """The lowest limit of the cgroups that we are in."""
    ceiling = math.inf
    for line in read_if_there(membership).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):
                ceiling = min(ceiling, int((root / controllers / folder / file).read_text()))
    return ceiling
