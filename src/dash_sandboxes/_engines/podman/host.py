"""What this host's Podman is and can do. `podman info` is slow, so it is asked once a boot."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import EngineError
from ..._runtime.once import Once
from ..._runtime.paths import cache_dir
from . import settings
from .client import commands as cli

OLDEST = (4, 3)
_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True, kw_only=True, eq=False)
class Host:
    """The machine that runs the containers; over a remote connection, the server."""

    version: tuple[int, ...]
    architecture: str
    rootless: bool
    remote: bool
    selinux: bool
    default_runtime: str
    cgroup_version: int
    cgroup_manager: str
    # The cgroup controllers whose limits take effect.
    controllers: frozenset[str]
    network_backend: str
    info: Mapping[str, Any]

    @functools.cached_property
    def runtime(self) -> str:
        """The default runtime, unless it is known not to work here and another does."""
        crun_fails = self.default_runtime == "crun" and not self.remote and cgroups_are_hybrid()
        return (find_program("runc") if crun_fails else None) or self.default_runtime

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))


_hosts: Once[Host] = Once()


async def probe() -> Host:
    store = cli.store()
    return await _hosts.get((store.argv, frozenset(store.env.items())), _probe)


async def read_info() -> dict[str, Any]:
    result = await cli.run("info", "--format=json", check=False, repeatable=True, timeout=120)
    if not result.ok:
        raise EngineError(
            f"Podman is installed but does not work: {result.complaint}",
            remedy="Make `podman info` succeed; `dash-sandboxes doctor` names the usual causes. "
            "On macOS, run `podman machine start`.",
        )
    info: dict[str, Any] = cli.parse(result)
    return info


async def _probe() -> Host:
    saved = _saved_info_path()
    if saved:
        with contextlib.suppress(OSError, ValueError, EngineError):
            return describe(json.loads(saved.read_text()))
    host = describe(await read_info())
    # A server can change or stop with no sign of it here.
    if saved and not host.remote:
        settings.write_cached(saved, json.dumps(host.info))
    return host


def describe(info: Mapping[str, Any]) -> Host:
    try:
        facts = info["host"]
        host = Host(
            version=tuple(map(int, re.findall(r"\d+", info["version"]["Version"])[:3])),
            architecture=facts["arch"],
            rootless=facts["security"]["rootless"],
            remote=facts["serviceIsRemote"],
            selinux=facts["security"]["selinuxEnabled"],
            default_runtime=Path(facts["ociRuntime"]["name"]).name,
            cgroup_version=2 if facts["cgroupVersion"] == "v2" else 1,
            cgroup_manager=facts["cgroupManager"],
            controllers=_controllers(facts),
            network_backend=facts.get("networkBackend", "cni"),
            info=info,
        )
    except (KeyError, TypeError) as error:
        raise EngineError(
            f"`podman info` gave an answer that we cannot read ({error}).",
            remedy="Install Podman 4.3 or later.",
        ) from None
    if host.version < OLDEST:
        raise EngineError(
            f"Podman {host.version_text} is too old.", remedy="Install Podman 4.3 or later."
        )
    return host


def _controllers(facts: Mapping[str, Any]) -> frozenset[str]:
    listed = frozenset(facts.get("cgroupControllers") or ())
    if not facts["security"]["rootless"]:
        return listed
    # Without systemd to give it a cgroup, rootless Podman accepts limits and ignores them.
    if facts["cgroupVersion"] != "v2" or facts["cgroupManager"] != "systemd":
        return frozenset()
    # Podman lists the controllers of the caller's cgroup, but containers go under this one.
    manager = _CGROUPS / f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service"
    delegated = "" if facts["serviceIsRemote"] else _read(manager / "cgroup.controllers")
    return frozenset(delegated.split()) or listed


def cgroups_are_hybrid() -> bool:
    """The layout that crun refuses: version 1, with some controllers on version 2."""
    return bool(_read(_CGROUPS / "unified/cgroup.controllers"))


def find_program(name: str) -> str | None:
    """Runtimes are often in an sbin folder, which an ordinary user's PATH lacks."""
    return shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin:/sbin")


def _saved_info_path() -> Path | None:
    """A name that changes with anything that could change podman's answer."""
    boot = _read(Path("/proc/sys/kernel/random/boot_id"))
    if not boot:
        return None
    store = cli.store()
    runtimes = filter(None, map(find_program, ("crun", "runc")))
    files: list[str | Path] = [*store.argv, *runtimes, *settings.files()]
    stamps = []
    for file in files:
        with contextlib.suppress(OSError):
            status = Path(file).stat()
            stamps.append((str(file), status.st_ino, status.st_ctime_ns))
    where = (boot, os.geteuid(), _read(Path("/proc/self/cgroup")), sorted(store.env.items()))
    digest = hashlib.sha256(repr((where, stamps)).encode()).hexdigest()[:32]
    return cache_dir("podman") / f"info-{digest}.json"


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
