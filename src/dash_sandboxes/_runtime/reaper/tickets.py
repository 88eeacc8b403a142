"""What each run has yet to remove: a folder named by its id, with a JSON file for each ticket."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..paths import read_if_there, state_dir
from .owner import liveness

FORMAT = 1

Entry = dict[str, Any]


def folder_of(run_id: str) -> Path:
    return state_dir("runs") / run_id


def abandoned() -> list[Path]:
    """The folders of this user's runs that are known to have ended."""
    folders = sorted(state_dir("runs").iterdir())
    # Under `sudo -E` we see a user's, whose commands must not run as root, or on root's store.
    return [path for path in folders if liveness(path.name) == "dead" and is_our_folder(path)]


def is_our_folder(path: Path) -> bool:
    try:
        return path.lstat().st_uid == os.geteuid() and path.is_dir()
    except OSError:
        return False


def encode(kind: str, fields: Mapping[str, object]) -> str:
    return json.dumps({"format": FORMAT, "kind": kind, **fields})


def write(path: Path, text: str) -> None:
    for folder in reversed(path.parents[:3]):  # someone may have deleted them
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(text)


def run_that_lists(name: str) -> str:
    """The run that has a ticket for the sandbox `name`, or ""."""
    files = state_dir("runs").glob("*/*.json")
    return next((path.parent.name for path in files if name in read_if_there(path)), "")


def read(folder: Path) -> dict[Path, Entry | None]:
    """Each ticket, newest first. None stands for one that was cut short: its thing was not made."""
    entries: dict[Path, Entry | None] = {}
    for path in sorted(folder.glob("*.json"), reverse=True):
        try:
            entry = json.loads(path.read_bytes())
        except FileNotFoundError:
            continue
        except ValueError:
            entry = None
        entries[path] = entry if isinstance(entry, dict) else None
    return entries
