"""What this host's Podman is and can do. `podman info` is slow, so it is asked once a boot."""

import contextlib
import functools
import json
import os
import re
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import EngineError, host_errors
from ..._runtime.once import Once
from ..._runtime.paths import CACHE_REMEDY, cache_dir, read_if_there, write_whole
from ..host_files import key_of
from . import conf_files
from .client import Podman, StoreAddress, failure_or_raise

OLDEST = (4, 3)
CGROUPS = Path("/sys/fs/cgroup")
_UNUSED_INFO_SECONDS = 7 * 24 * 3600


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
    def passes_descriptors(self) -> bool:
        """A remote client accepts --preserve-fds and passes nothing."""
        return not self.remote

    @functools.cached_property
    def engine_settings(self) -> Mapping[str, list[str]]:
        """What the user's files list under [engine], by key: names of runtimes, or folders."""
        keys = ("runtimes", "cdi_spec_dirs", "helper_binaries_dir")
        found: dict[str, list[str]] = {key: [] for key in keys}
        for path in conf_files.all_files():
            with contextlib.suppress(EngineError):
                engine = conf_files.load(path).get("engine", {})
                for key, listed in found.items():
                    listed += [each for each in engine.get(key, ()) if isinstance(each, str)]
        return found

    @property
    def version_text(self) -> str:
        return ".".join(map(str, self.version))


_hosts: Once[Host] = Once()


async def probe() -> Host:
    store = StoreAddress.current()
    return await _hosts.get((store.argv, *store.env.items()), lambda: _probe(store))


async def _probe(store: StoreAddress) -> Host:
    saved = _saved_info_path(store)
    if saved:
        with contextlib.suppress(OSError, ValueError, EngineError):
            return describe(json.loads(saved.read_text()))
    host = describe(await read_info())
    # A server can change or stop with no sign of it here.
    if saved and not host.remote:
        _save_info(saved, host)
    return host


async def read_info() -> Any:
    try:
        return await Podman().info()
    except EngineError as error:
        raise EngineError(
            f"Podman is installed but does not work: {failure_or_raise(error).reason}",
            remedy="Make `podman info` succeed; `dash-sandboxes doctor` names the usual causes. "
            "On macOS, run `podman machine start`.",
        ) from error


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
    manager = CGROUPS / f"user.slice/user-{os.getuid()}.slice/user@{os.getuid()}.service"
    delegated = "" if facts["serviceIsRemote"] else read_if_there(manager / "cgroup.controllers")
    return frozenset(delegated.split()) or listed


def cgroups_are_hybrid() -> bool:
    """The layout that crun refuses: version 1, with some controllers on version 2."""
    return bool(read_if_there(CGROUPS / "unified/cgroup.controllers").strip())


def find_program(name: str) -> str | None:
    """Runtimes are often in an sbin folder, which an ordinary user's PATH lacks."""
    return shutil.which(name) or shutil.which(name, path="/usr/local/sbin:/usr/sbin:/sbin")


def _saved_info_path(store: StoreAddress) -> Path | None:
    """A name that changes with anything that could change podman's answer."""
    boot = read_if_there("/proc/sys/kernel/random/boot_id")
    if not boot:
        return None
    runtimes = filter(None, map(find_program, ("crun", "runc")))
    stamps = []
    for file in (*map(Path, (*store.argv, *runtimes)), *conf_files.all_files()):
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps.append((str(file), status.st_ino, status.st_ctime_ns))
    key = key_of(boot, os.geteuid(), read_if_there("/proc/self/cgroup"), store.env, stamps)
    return cache_dir("podman") / f"info-{key}.json"


def _save_info(path: Path, host: Host) -> None:
    """Also drops the answers of boots long past."""
    with host_errors(f"write {path}", CACHE_REMEDY):
        write_whole(path, json.dumps(host.info).encode())
    for old in path.parent.glob("info-*.json"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _UNUSED_INFO_SECONDS:
                old.unlink()
