"""The usual reasons why Podman does not answer, found without it."""

import getpass
import os
import shutil
import sys
from pathlib import Path

from ..._model.checks import Check
from ..._runtime.paths import read_if_there
from ..sysctls import APPARMOR, sysctl

PROFILES = Path("/etc/apparmor.d")
# Switches that keep ordinary users from making user namespaces, and the value that does so.
_NAMESPACE_SWITCHES = {"user.max_user_namespaces": "0", "kernel.unprivileged_userns_clone": "0"}


def find() -> tuple[list[Check], str]:
    """Those that this host has, and what to do if it has none."""
    if os.environ.get("CONTAINER_HOST") or os.environ.get("CONTAINER_CONNECTION"):
        return [], (
            "Start the service that CONTAINER_HOST or CONTAINER_CONNECTION names, or unset them."
        )
    if sys.platform != "linux":
        return [], "Run `podman machine init` once, then `podman machine start`."
    found: list[Check] = []
    if os.geteuid():
        found += filter(None, [user_namespaces()])
        if not shutil.which("newuidmap"):
            found.append(Check("subordinate ids", "fail", "newuidmap is missing.", ids_fix()))
    return found, "Make `podman info` succeed; `dash-sandboxes doctor` then checks the rest."


def user_namespaces() -> Check | None:
    for name, off in _NAMESPACE_SWITCHES.items():
        if sysctl(name) == off:
            fix = f"Ask an administrator to raise the sysctl {name}."
            return Check("user namespaces", "fail", f"{name} is {off}.", fix)
    program = Path(shutil.which("podman") or "podman").resolve()
    if sysctl(APPARMOR) != "1" or _has_profile(program):
        return None
    return Check(
        "user namespaces",
        "fail",
        f"{APPARMOR} is 1, and no AppArmor profile lets {program} make them.",
        "Use the distribution's own Podman, which has a profile. Or ask an administrator for a "
        f"copy of {PROFILES}/podman that names this program, or to set that sysctl to 0.",
    )


def _has_profile(program: Path) -> bool:
    # Profiles spell the system's folders in many ways, such as /{usr/,}bin.
    word = "/podman" if program == Path("/usr/bin/podman") else str(program)
    return any(word in text and "userns" in text for text in map(read_if_there, PROFILES.glob("*")))


def ids_fix() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = "USER"
    return (
        "Ask an administrator to install newuidmap (package uidmap or shadow-utils) and to run "
        f"`usermod --add-subuids 100000-165535 --add-subgids 100000-165535 {user}`, with a range "
        "that is free in /etc/subuid. Then run `podman system migrate`. The apptainer provider "
        "works without."
    )
