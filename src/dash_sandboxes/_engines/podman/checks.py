"""`doctor` for Podman: what can be told about a host without starting a container."""

import getpass
import os
import shutil
import sys
from pathlib import Path

import psutil

from ..._errors import EngineError, SandboxError
from ..._guest import guest_folder
from ..._model.checks import Check
from ..._model.project import Attachment, Network, Project, Service
from ..._runtime.paths import read_if_there
from . import networks
from .client import Podman, StoreAddress
from .host import Host, cgroups_are_hybrid, describe, probe, read_info

_USUAL_IDS = 65536
_LOW_SPACE = 5 * 1024**3
_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "cifs", "smb", "beegfs", "ceph", "panfs", "afs")
_LIMITS = ("memory", "cpu", "cpuset", "pids")
_MOVE_THE_STORE = "Set `graphroot` in ~/.config/containers/storage.conf to a folder on a local disk"
# Switches that keep ordinary users from making user namespaces, and the value that does so.
_NAMESPACE_SWITCHES = {"user.max_user_namespaces": "0", "kernel.unprivileged_userns_clone": "0"}


async def run_checks() -> list[Check]:
    try:
        StoreAddress.current()
        try:
            info = await read_info()
        except EngineError as error:
            return _explain(error)
        host = describe(info)
    except EngineError as error:  # it is missing or too old
        return [Check.failed("podman", error)]
    mode = ("remote, " if host.remote else "") + ("rootless" if host.rootless else "rootful")
    return [
        Check("podman", "ok", f"{host.version_text}, {mode}, {host.architecture}"),
        runtime(host),
        subordinate_ids(host),
        storage(host),
        cgroups(host),
        network_tools(host),
        _guest(host),
    ]


async def local_images() -> list[str]:
    return await Podman().image_names()


async def enforces_memory_limit() -> bool:
    return "memory" in (await probe()).controllers


def _explain(error: EngineError) -> list[Check]:
    """Podman does not answer, so look for the usual causes without it."""
    causes = []
    if os.environ.get("CONTAINER_HOST") or os.environ.get("CONTAINER_CONNECTION"):
        fix = "Start the service that CONTAINER_HOST or CONTAINER_CONNECTION names, or unset them."
    elif sys.platform != "linux":
        fix = "Run `podman machine init` once, then `podman machine start`."
    else:
        causes = [*_runtime_folder(), *_user_namespaces()] if os.geteuid() else []
        if os.geteuid() and not shutil.which("newuidmap"):
            causes.append(Check("subordinate ids", "fail", "newuidmap is missing.", _ids_fix()))
        fix = "Put right what follows." if causes else "Make `podman info` succeed."
    return [Check("podman", "fail", error.problem, fix), *causes]


def _runtime_folder() -> list[Check]:
    folder = os.environ.get("XDG_RUNTIME_DIR")
    if not folder or (os.access(folder, os.W_OK) and Path(folder).stat().st_uid == os.geteuid()):
        return []
    detail = f"XDG_RUNTIME_DIR is {folder}, which is missing or not yours."
    fix = 'Run `export XDG_RUNTIME_DIR=/tmp/run-$UID; mkdir -p -m 700 "$XDG_RUNTIME_DIR"`.'
    return [Check("runtime folder", "fail", detail, fix)]


def _user_namespaces() -> list[Check]:
    found = []
    for name, off in _NAMESPACE_SWITCHES.items():
        if read_if_there(Path("/proc/sys", *name.split("."))).strip() == off:
            fix = f"Ask an administrator to raise the sysctl {name}."
            found.append(Check("user namespaces", "fail", f"{name} is {off}.", fix))
    return found


def runtime(host: Host) -> Check:
    if host.runtime != host.default_runtime:
        detail = f"{host.runtime}, because {host.default_runtime} refuses this host's cgroups"
        return Check("runtime", "ok", detail)
    if host.runtime == "crun" and not host.remote and cgroups_are_hybrid():
        detail = "crun refuses cgroups in hybrid mode, and there is no other runtime."
        return Check("runtime", "fail", detail, "Install runc.")
    return Check("runtime", "ok", host.runtime)


def subordinate_ids(host: Host) -> Check:
    name = "subordinate ids"
    if not host.rootless:
        return Check(name, "ok", "not needed for rootful Podman")
    maps = host.info["host"].get("idMappings") or {}
    # Each map also holds the user's own id.
    count = min(sum(row["size"] for row in maps.get(key) or ()) - 1 for key in ("uidmap", "gidmap"))
    if count >= _USUAL_IDS - 1:
        return Check(name, "ok", f"{count:,}")
    if count > 0:
        detail = f"There are {count:,}. Images that use higher ids, such as nobody's, will fail."
        return Check(name, "warn", detail, _ids_fix())
    detail = "This account has none, so most images cannot be pulled and only root can run."
    return Check(name, "fail", detail, _ids_fix())


def _ids_fix() -> str:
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


def storage(host: Host) -> Check:
    store = host.info["store"]
    driver, root = store["graphDriverName"], store["graphRoot"]
    kind, options = ("", []) if host.remote else file_system(Path(root))
    if kind.removeprefix("fuse.").startswith(_NETWORK_FILE_SYSTEMS):
        detail = f"{root} is on {kind}, which cannot give files to a container's users."
        return Check("storage", "fail" if host.rootless else "warn", detail, f"{_MOVE_THE_STORE}.")
    if "noexec" in options:
        detail = f"{root} is mounted noexec."
        return Check("storage", "fail", detail, f"{_MOVE_THE_STORE} where programs can run.")
    if driver == "vfs":
        fix = (
            'Set driver = "overlay" under [storage] in ~/.config/containers/storage.conf, after '
            "`podman system reset`, which deletes all your images and containers."
        )
        return Check("storage", "warn", "vfs copies the whole image for each container.", fix)
    free = store.get("graphRootAllocated", 0) - store.get("graphRootUsed", 0)
    if not host.remote:
        free = shutil.disk_usage(root).free
    detail = f"{driver} in {root}, {free / 1024**3:.1f} GiB free"
    if free < _LOW_SPACE:
        return Check("storage", "warn", detail, f"Run `podman image prune`. {_MOVE_THE_STORE}.")
    return Check("storage", "ok", detail)


def file_system(path: Path) -> tuple[str, list[str]]:
    """The type and the options of the mount that holds a path."""
    mounts = [
        m for m in psutil.disk_partitions(all=True) if path.resolve().is_relative_to(m.mountpoint)
    ]
    # Of mounts on one folder, the last is on top.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return (mount.fstype, mount.opts.split(",")) if mount else ("", [])


def cgroups(host: Host) -> Check:
    missing = [name for name in _LIMITS if name not in host.controllers]
    if not missing:
        return Check("cgroups", "ok", f"version {host.cgroup_version}, with {', '.join(_LIMITS)}")
    if not host.rootless:
        fix = "Enable these controllers on the kernel's command line, or in the outer container."
    elif host.cgroup_version == 1:
        fix = "Boot with cgroups version 2: systemd.unified_cgroup_hierarchy=1."
    elif host.cgroup_manager != "systemd":
        fix = "Run under a systemd user session: `loginctl enable-linger`, then log in again."
    else:
        fix = (
            "Ask an administrator to put `Delegate=cpu cpuset memory pids` under [Service] in "
            "/etc/systemd/system/user@.service.d/delegate.conf, then log in again."
        )
    return Check("cgroups", "warn", f"Limits on {', '.join(missing)} are not enforced.", fix)


def network_tools(host: Host) -> Check:
    name, facts = "network tools", host.info["host"]
    tools = [host.network_backend]
    if host.rootless:
        helper = facts.get("rootlessNetworkCmd") or "slirp4netns"
        tools.append(helper)
        if not (facts.get(helper) or {}).get("executable"):
            fix = f"Install {'passt' if helper == 'pasta' else helper}."
            return Check(name, "warn", f"Without {helper}, only offline sandboxes start.", fix)
        if not host.remote and not os.access("/dev/net/tun", os.R_OK | os.W_OK):
            detail = "You cannot open /dev/net/tun, so only offline sandboxes start."
            fix = "Ask an administrator for `modprobe tun` and `chmod 666 /dev/net/tun`."
            return Check(name, "warn", detail, fix)
    pair = {each: Service(name=each, networks={"default": Attachment()}) for each in ("a", "b")}
    try:
        networks.check_name_lookup(Project(services=pair, networks={"default": Network()}), host)
    except SandboxError as error:
        return Check(name, "warn", error.problem, error.remedy)
    return Check(name, "ok", ", ".join(tools))


def _guest(host: Host) -> Check:
    try:
        return Check("guest program", "ok", str(guest_folder(host.architecture)))
    except EngineError as error:
        return Check.failed("guest program", error)
