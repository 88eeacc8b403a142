"""The kernel's settings, which we only read."""

from pathlib import Path

from .._runtime.paths import read_if_there

APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
FOLDER = Path("/proc/sys")


def sysctl(name: str) -> str:
    """It is "" if this kernel has no such setting."""
    return read_if_there(FOLDER.joinpath(*name.split("."))).strip()
