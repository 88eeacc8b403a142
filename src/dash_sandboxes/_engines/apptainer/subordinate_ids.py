"""The ids that stand for a sandbox's other users."""

import json
import os
import pwd
import shutil
import sys
from pathlib import Path

from . import namespace

NO_IDS = "this account has no subordinate ids"
_NEEDED = 65536

Range = tuple[int, int]


def subordinate_ids() -> tuple[Range, Range] | None:
    """This account's first id and count, for users and for groups."""
    users, groups = _range_in(Path("/etc/subuid")), _range_in(Path("/etc/subgid"))
    usable = os.geteuid() != 0 and shutil.which("newuidmap") and shutil.which("newgidmap")
    return (users, groups) if usable and users and groups else None


def has_other_users() -> bool:
    return os.geteuid() == 0 or subordinate_ids() is not None


def _range_in(path: Path) -> Range | None:
    """The one that Apptainer picks: the first of just the needed size, else the largest."""
    try:
        names = {str(os.geteuid()), pwd.getpwuid(os.geteuid()).pw_name}
        rows = [line.split(":") for line in path.read_text(errors="replace").split()]
    except (OSError, KeyError):
        return None
    ranges = [
        (int(row[1]), int(row[2]))
        for row in rows
        if len(row) == 3 and row[0] in names and row[1].isdecimal() and row[2].isdecimal()
    ]
    large = [entry for entry in ranges if entry[1] >= _NEEDED]
    return max(large, key=lambda entry: (entry[1] == _NEEDED, entry[1]), default=None)


def as_namespace_root(job: str, folder: Path, *arguments: str) -> list[str]:
    """The command for one of the jobs in `namespace`, with these ids mapped."""
    return job_command(json.dumps(subordinate_ids()), job, folder, *arguments)


def job_command(ranges: str, job: str, folder: Path, *arguments: str) -> list[str]:
    return [sys.executable, "-I", "-S", namespace.__file__, ranges, job, str(folder), *arguments]
