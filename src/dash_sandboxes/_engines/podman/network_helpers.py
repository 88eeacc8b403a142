"""The programs that serve all of a user's networks: the name server, and pasta or slirp4netns.

Podman starts them for the first container, and hands them to the user's systemd manager. A batch
job has none.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from ..._errors import EngineError
from ..._runtime.logs import not_enforced
from ..._runtime.paths import read_if_there
from .cache_files import cached_file
from .client import StoreAddress, login
from .host import Host

_OWN_HELPERS = (
    "Run `loginctl enable-linger` on this machine, or give each job a machine or a Podman store "
    "of its own, as the manual's Troubleshooting page shows."
)
# Wherever systemd runs, netavark starts the name server through the `systemd-run` on its PATH. If
# that fails, so does the container from version 1.12 on; before, it starts with no names.
_SYSTEMD_RUN = """#!/bin/sh
PATH=${PATH#*:}
case " $* " in
*" --scope "*) systemd-run "$@" 2>/dev/null && exit ;;
*) exec systemd-run "$@" ;;
esac
while [ "${1#-}" != "$1" ]; do shift; done
exec "$@"
"""


def environment() -> dict[str, str]:
    """Lets the name server start whether or not a manager answers at that moment."""
    if not login.runs_systemd():
        return {}
    program = cached_file("systemd-run", _SYSTEMD_RUN, 0o700)
    return {"PATH": f"{program.parent}:{os.environ.get('PATH', os.defpath)}"}


def borrowed(host: Host) -> list[str]:
    """The pids of those that will end with another job. Call once a container is on a network."""
    if host.remote or not host.rootless:
        return []
    ours = read_if_there("/proc/self/cgroup")
    found = [pid for pid in _pids(host) if dies_with_another_job(_cgroup_of(pid), ours)]
    if found:
        not_enforced(
            "Another job of yours on this machine started the programs that serve all of Podman's "
            f"networks. If it ends first, this sandbox loses its network. {_OWN_HELPERS}"
        )
    return found


def require_alive(pids: Iterable[str]) -> None:
    if not all(map(_cgroup_of, pids)):
        raise EngineError(
            "The sandbox has lost its network, because the job that started Podman's name server "
            "and its way out has ended.",
            remedy=_OWN_HELPERS,
        )


def _cgroup_of(pid: str) -> str:
    return read_if_there(f"/proc/{pid}/cgroup")


def dies_with_another_job(theirs: str, ours: str) -> bool:
    """Each is the text of a /proc/PID/cgroup. A job's end kills all that is in its cgroup."""
    if "/user@" in theirs:  # the manager has it
        return False
    # Under version 1, only these hierarchies are used to find a job's processes.
    trackers = ("", "freezer", "name=systemd")
    own = {kind: path for _, kind, path in (line.split(":", 2) for line in ours.splitlines())}
    return any(
        kind in trackers and not Path(own.get(kind, path)).is_relative_to(path)
        for _, kind, path in (line.split(":", 2) for line in theirs.splitlines())
    )


def _pids(host: Host) -> list[str]:
    networks = Path(host.info["store"]["runRoot"], "networks")
    files = [
        networks / "aardvark-dns/aardvark.pid",
        networks / "rootless-netns/rootless-netns-conn.pid",
    ]
    if host.version < (5,) and (folder := StoreAddress.current().env.get(login.FOLDER)):
        files.append(Path(folder, "libpod/tmp/rootless-netns/rootless-netns-slirp4netns.pid"))
    return [pid for file in files if (pid := read_if_there(file).strip()).isdigit()]
