"""Names a process so that another can tell, safely, whether it has ended.

A run id is HOST-BOOT-NAMESPACE-PID-START-RANDOM. Homes and image stores are shared between
machines and containers, where a pid alone means nothing, and pids are reused.
"""

import functools
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Literal

from ..._model.linux import stat_fields
from ..paths import read_if_there

Liveness = Literal["alive", "dead", "unknown"]

_RUN_ID = re.compile(r"([0-9a-f]{12})-([0-9a-f]{12})-(\d{1,20})-(\d{1,9})-(\d{1,20})-[0-9a-f]{6}")


def new_run_id() -> str:
    pid = os.getpid()
    # The random part tells apart two programs that one process became through exec.
    return "-".join((*_place(), str(pid), str(started_at(pid) or 0), os.urandom(3).hex()))


def liveness(run_id: str) -> Liveness:
    """Whether the run's process lives. Only "dead" allows anything of its to be touched."""
    if not (match := _RUN_ID.fullmatch(run_id)):
        return "unknown"
    host, boot, namespace, pid, started = match.groups()
    our_host, our_boot, our_namespace = _place()
    if host != our_host:
        return "unknown"
    if boot != our_boot:
        # One of the two may have been unable to read it.
        return "unknown" if _digest("") in (boot, our_boot) else "dead"
    if namespace != our_namespace or started == "0":
        return "unknown"
    now = started_at(int(pid))
    if now is None and _is_hidden(int(pid)):
        return "unknown"
    return "alive" if now == int(started) else "dead"


def shares_our_pids(run_id: str) -> bool:
    """Whether a pid that the run wrote down means the same to us. After a reboot it does not."""
    match = _RUN_ID.fullmatch(run_id)
    return match is not None and (match[2], match[3]) == _place()[1:]


def pid_of(run_id: str) -> int | None:
    return int(match[4]) if (match := _RUN_ID.fullmatch(run_id)) else None


def started_at(pid: int) -> int | None:
    """A number that differs between processes that had the same pid; None once it has exited."""
    if sys.platform == "linux":
        # Ticks since boot. psutil gives wall time, which moves when the clock is set.
        fields = stat_fields(read_if_there(f"/proc/{pid}/stat"))
        # A process whose first thread has left shows as a zombie while the others run.
        if not fields or (fields[0] in "ZX" and int(fields[17]) <= 1):
            return None
        return int(fields[19])
    else:
        import psutil

        try:
            process = psutil.Process(pid)
            return None if process.status() == "zombie" else int(process.create_time())
        except psutil.Error:
            return None


def _is_hidden(pid: int) -> bool:
    """Whether the pid is in use though we cannot look at it, as under /proc's hidepid."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    except PermissionError:
        return True
    return sys.platform == "linux" and not read_if_there(f"/proc/{pid}/stat")


@functools.cache
def _place() -> tuple[str, str, str]:
    try:
        namespace = Path("/proc/self/ns/pid").stat().st_ino
    except OSError:
        namespace = 0
    # Diskless nodes share a machine id, and containers often share a host name.
    host = read_if_there("/etc/machine-id") + os.uname().nodename
    return _digest(host), _digest(read_if_there("/proc/sys/kernel/random/boot_id")), str(namespace)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
