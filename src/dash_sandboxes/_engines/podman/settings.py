"""The settings that Podman has no flag for, laid over the user's own for one command.

The user's files are only read. Ours live in the cache under the hash of their contents, because
Podman reads them again when it restarts a container, which may be after we have gone.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import os
import tempfile
import time
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._errors import EngineError
from ..._runtime.paths import cache_dir

if TYPE_CHECKING:
    from .host import Host

_SYSTEM_FOLDERS = (Path("/usr/share/containers"), Path("/etc/containers"))
_OVERRIDE = "CONTAINERS_CONF_OVERRIDE"
_UNUSED_INFO_SECONDS = 7 * 24 * 3600

# Each of these would carry something of the host's into a sample, or change how it runs.
_NEUTRAL = {
    "base_hosts_file": "none",
    "host_containers_internal_ip": "none",
    "no_hosts": False,
    "env": [],
    "env_host": False,
    "volumes": [],
    "mounts": [],
    "devices": [],
    "init": False,
    "read_only": False,
    "privileged": False,
    "tz": "",
    "umask": "0022",
}


def environment(
    host: Host, capabilities: frozenset[str], *, reach_host: bool = False
) -> dict[str, str]:
    """The variable that applies our settings. A remote server reads only its own."""
    if host.remote:
        return {}
    text = _merged(host, capabilities, reach_host)
    path = cache_dir("podman") / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.conf"
    if not path.exists():
        write_cached(path, text)
    return {_OVERRIDE if host.version >= (4, 5) else "CONTAINERS_CONF": str(path)}


@functools.cache
def _merged(host: Host, capabilities: frozenset[str], reach_host: bool) -> str:
    if host.version >= (4, 5):
        theirs = [Path(os.environ[_OVERRIDE])] if os.environ.get(_OVERRIDE) else []
    else:
        theirs = _containers_conf_files(host.rootless)
    ours = {**_NEUTRAL, "default_capabilities": sorted(capabilities)}
    if reach_host:
        del ours["host_containers_internal_ip"]
    merged: dict[str, Any] = {}
    for layer in [*map(_load, theirs), {"containers": ours}]:
        _merge(merged, layer)
    return "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in merged.items())


def files() -> list[Path]:
    """Every file that may hold settings of the user's, or of the system's."""
    named = ("CONTAINERS_CONF", _OVERRIDE, "CONTAINERS_STORAGE_CONF")
    found = [Path(os.environ[name]) for name in named if os.environ.get(name)]
    for folder in (*_SYSTEM_FOLDERS, _user_folder()):
        for pattern in ("*.conf", "containers*.d/**/*.conf", "podman-connections.json"):
            with contextlib.suppress(OSError):
                found += sorted(folder.glob(pattern))
    return found


def _user_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "containers"


def _containers_conf_files(rootless: bool) -> list[Path]:
    """What Podman before 4.5 reads, in order. Naming a file makes it read no other."""
    if named := os.environ.get("CONTAINERS_CONF"):
        return [Path(named)]
    found = [_SYSTEM_FOLDERS[0] / "containers.conf"]
    for folder in [_SYSTEM_FOLDERS[1], *([_user_folder()] if rootless else [])]:
        found += [folder / "containers.conf", *sorted(folder.glob("containers.conf.d/*.conf"))]
    return [path for path in found if os.access(path, os.R_OK)]


def _load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise EngineError(
            f"Cannot read Podman's settings in {path}: {error}", remedy="Correct that file."
        ) from error


def _merge(base: dict[str, Any], layer: Mapping[str, Any]) -> None:
    for key, value in layer.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            _merge(base[key], value)
        else:
            base[key] = value


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(k)} = {_toml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str)


def write_cached(path: Path, text: str) -> None:
    """Write a private file that other runs may be reading, and drop answers of boots long past."""
    try:
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
            partial.write(text.encode())
        Path(partial.name).replace(path)
    except OSError as error:
        raise EngineError(
            f"Cannot write {path}: {error.strerror}.",
            remedy="Set XDG_CACHE_HOME to a folder with free space.",
        ) from error
    for old in path.parent.glob("info-*.json"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _UNUSED_INFO_SECONDS:
                old.unlink()


@functools.cache
def engine_setting(host: Host, key: str) -> list[str]:
    """All that the user's files list under this key of [engine]: names of runtimes, or folders."""
    found: list[str] = []
    for path in files():
        with contextlib.suppress(EngineError):
            found += [
                each for each in _load(path).get("engine", {}).get(key, ()) if isinstance(each, str)
            ]
    return found
