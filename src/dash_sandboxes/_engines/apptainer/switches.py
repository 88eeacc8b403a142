"""The kernel's settings that keep Apptainer from making namespaces, and what to do about each."""

import os
import re

from ..sysctls import APPARMOR, sysctl

APPARMOR_REMEDY = (
    "Install Apptainer from its .deb package: that brings the AppArmor profile which conda's and "
    f"other builds lack. Or ask an administrator to set the sysctl {APPARMOR} to 0."
)

_NETWORKS = "user.max_net_namespaces"
_NEEDED = (
    "kernel.unprivileged_userns_clone",
    *(f"user.max_{kind}_namespaces" for kind in ("user", "mnt", "pid", "ipc", "uts")),
    _NETWORKS,
)


def switched_off() -> list[str]:
    needed = [name for name in _NEEDED if os.geteuid() or "unprivileged" not in name]
    return [name for name in needed if sysctl(name) == "0"]


def apparmor_restricts() -> bool:
    return os.geteuid() != 0 and sysctl(APPARMOR) == "1"


def remedy_for(name: str) -> str:
    ask = f"Ask an administrator to raise the sysctl {name}."
    if name != _NETWORKS:
        return ask
    return (
        f'{ask} Or set network="host", which needs no network namespace: the sandbox then reaches '
        "all that its machine does, and shares its ports with other samples."
    )


def remedy_after(said: str) -> str | None:
    """For a start that failed with these words, if one of the settings explains it."""
    # Apptainer names a limit that is used up, or set outside the container that we are in.
    if named := re.search(r"/proc/sys/(user|kernel)/(\w+_(namespaces|clone))", said):
        return remedy_for(f"{named[1]}.{named[2]}")
    if "No space left" in said and (off := switched_off()):  # the kernel's word for such a limit
        return remedy_for(off[0])
    if apparmor_restricts() and re.search("(?i)permission denied|not permitted|namespace", said):
        return APPARMOR_REMEDY
    return None
