"""What rootless Podman takes from a login session, for a process whose session is gone or foreign.

Podman believes both variables: it fails on a folder that is missing or another user's, and asks
for cgroups on any bus whose socket file exists.
"""

import contextlib
import os
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

FOLDER = "XDG_RUNTIME_DIR"
BUS = "DBUS_SESSION_BUS_ADDRESS"
# With no address at all, Podman would find a dead socket by itself.
NO_BUS = "unix:path=/dev/null/no-user-manager"

_stand_ins: dict[str, str] = {}


def mended(env: Mapping[str, str]) -> dict[str, str]:
    result = dict(env)
    if sys.platform != "linux" or os.geteuid() == 0:
        return result
    given = result.pop(FOLDER, "")
    if folder := _runtime_folder(given, env.get("TMPDIR") or "/tmp"):
        result[FOLDER] = folder
        # Podman 5 needs this, but makes it only in the folder that its store was first used with.
        with contextlib.suppress(OSError):
            Path(folder, "libpod/tmp").mkdir(mode=0o700, parents=True, exist_ok=True)
    if runs_systemd():
        addresses = (env.get(BUS, ""), f"unix:path={folder}/bus" if folder else "")
        result[BUS] = next(filter(_is_a_managers_bus, addresses), NO_BUS)
    return result


def command_prefix() -> list[str]:
    """For a podman command that runs in this process's own environment."""
    ours = mended(os.environ)
    stale = [name for name in (FOLDER, BUS) if os.environ.get(name, "") not in ("", ours.get(name))]
    return ["env", *(f"{name}={ours.get(name, '')}" for name in stale)] if stale else []


def runs_systemd() -> bool:
    return Path("/run/systemd/system").exists()


def session_folder() -> str:
    """Systemd makes it at the first login, and deletes it at the last logout."""
    return f"/run/user/{os.geteuid()}"


def is_ours(folder: str) -> bool:
    try:
        status = Path(folder).stat()
    except OSError:
        return False
    return bool(folder) and status.st_uid == os.geteuid() and os.access(folder, os.W_OK)


def _runtime_folder(given: str, temporary: str) -> str | None:
    """None only until Podman has made a folder of its own.

    We name the one that it would choose, and keep to it. Podman's choice moves with a login and
    with TMPDIR, and the runtime then cannot find the containers that are running.
    """
    if is_ours(kept := _stand_ins.get(given, "")):
        return kept
    if is_ours(given):
        return given
    own = (f"{temporary}/{name}-run-{os.geteuid()}" for name in ("storage", "podman"))  # 5, 4
    for folder in (session_folder(), *own):
        if is_ours(folder) and not Path(folder).lstat().st_mode & 0o022:
            _stand_ins[given] = folder
            return folder
    return None


def _is_a_managers_bus(address: str) -> bool:
    """A bus under another name, such as dbus-launch's, has no systemd on it."""
    transport, _, options = address.partition(";")[0].partition(":")
    path = unquote(dict(each.partition("=")[::2] for each in options.split(",")).get("path", ""))
    if transport != "unix" or Path(path).name != "bus":
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(path)
        except OSError as error:
            return isinstance(error, BlockingIOError)  # it is only busy
    return True
