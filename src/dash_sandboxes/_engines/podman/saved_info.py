"""`podman info` is slow, so its answers are saved until anything that could change them does."""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..._errors import host_errors
from ..._runtime.paths import CACHE_REMEDY, cache_dir, read_if_there, write_whole
from ..host_files import key_of

_ANSWERS = 8
_UNUSED_SECONDS = 7 * 24 * 3600


def key_for(question: object, files: Iterable[Path]) -> str | None:
    """It changes with the files and at each boot. None where a boot cannot be told."""
    if not (boot := read_if_there("/proc/sys/kernel/random/boot_id")):
        return None
    stamps = []
    for file in files:
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps.append((str(file), status.st_ino, status.st_ctime_ns))
    return key_of(boot, os.geteuid(), question, stamps)


def answers() -> dict[str, Any]:
    try:
        found = json.loads(read_if_there(_path()))
    except ValueError:
        return {}
    return found if isinstance(found, dict) else {}


def save(key: str, info: object) -> None:
    path = _path()
    if not path.exists():
        _drop_unused(path.parent)
    others = [item for item in answers().items() if item[0] != key]
    with host_errors(f"write {path}", CACHE_REMEDY):
        write_whole(path, json.dumps(dict([*others, (key, info)][-_ANSWERS:])).encode())


def _path() -> Path:
    """One for each machine, however many jobs it runs: a cluster's nodes share the cache."""
    return cache_dir("podman") / f"info-{key_of(os.uname().nodename)}.json"


def _drop_unused(folder: Path) -> None:
    for old in folder.glob("info-*.json"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _UNUSED_SECONDS:
                old.unlink()
