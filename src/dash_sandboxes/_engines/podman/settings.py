"""The settings that Podman has no flag for, laid over the user's own for one command.

The user's files are only read. Ours live in the cache under the hash of their contents, because
Podman reads them again when it restarts a container, which may be after we have gone.
"""

import functools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from . import network_helpers
from .cache_files import cached_file
from .conf_files import OVERRIDE, load, read_before_4_5
from .host import Host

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
    host: Host, capabilities: frozenset[str], *, reach_host: bool = False, keyring: bool = True
) -> dict[str, str]:
    """The variables that apply our settings. A remote server reads only its own."""
    if host.remote:
        return {}
    path = cached_file("containers.conf", _merged(host, capabilities, reach_host, keyring))
    variable = OVERRIDE if host.version >= (4, 5) else "CONTAINERS_CONF"
    return {variable: str(path), **network_helpers.environment()}


@functools.cache
def _merged(host: Host, capabilities: frozenset[str], reach_host: bool, keyring: bool) -> str:
    if host.version >= (4, 5):
        theirs = [Path(os.environ[OVERRIDE])] if os.environ.get(OVERRIDE) else []
    else:
        theirs = read_before_4_5(host.rootless)
    ours = {**_NEUTRAL, "default_capabilities": sorted(capabilities)}
    if reach_host:
        del ours["host_containers_internal_ip"]
    if not keyring:
        ours["keyring"] = False
    if host.version >= (4, 8):
        # Once one of the user's files has said that a list is appended to, ours would be too.
        lists = {key: value for key, value in ours.items() if isinstance(value, list)}
        ours |= {key: [*value, {"append": False}] for key, value in lists.items()}
    merged: dict[str, Any] = {}
    for layer in [*map(load, theirs), {"containers": ours}]:
        _merge(merged, layer)
    return "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in merged.items())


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
