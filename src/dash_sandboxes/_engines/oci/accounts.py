"""Turns a user's name into the ids that a runtime takes, by the rules of `docker exec`."""

import functools
from pathlib import Path
from typing import Any

from ..._errors import UnknownUserError, unknown_user
from ..inside import account_rows
from .folders import Launch

_NO_ACCOUNT = ["", "", "0", "0", "", "/"]


def process_as(user: str, launch: Launch, root: Path) -> dict[str, Any]:
    """The container's own process, for this user of the files under `root`."""
    name, group, *_ = f"{user}:".split(":")
    name, accounts, groups = name or "0", _rows(root, "passwd", 6), _rows(root, "group", 4)

    def refusal(why: str) -> UnknownUserError:
        return unknown_user(user or None, f"{why}.")

    def gid_of(wanted: str) -> int:
        listed = next((row[2] for row in groups if row[0] == wanted), None)
        if not (found := wanted if _is_id(wanted) else listed):
            raise refusal("no such group in /etc/group")
        return int(found)

    found = (row for row in accounts if name in (row[0], row[2]) and _is_id(row[3]))
    account = next(found, _NO_ACCOUNT)
    if account is _NO_ACCOUNT and name != "root" and not _is_id(name):
        raise refusal("no such user in /etc/passwd")
    uid = int(name if account is _NO_ACCOUNT and _is_id(name) else account[2])
    gid = gid_of(group or account[3])
    if not (_exists("uid", uid) and _exists("gid", gid)):
        raise refusal(
            "its ids are not among those that /etc/subuid and /etc/subgid give this account"
        )
    has_groups = account is not _NO_ACCOUNT and not group
    others = [int(row[2]) for row in groups if has_groups and account[0] in row[3].split(",")]
    # A rootless container has only some ids, and one that it lacks should not cost it the others.
    gids = [each for each in (gid, *others, *map(gid_of, launch.group_add)) if _exists("gid", each)]

    process = launch.config["process"]
    variables = [each for each in process["env"] if each != "HOME="]
    if not any(each.startswith("HOME=") for each in variables):
        variables.append(f"HOME={account[5] or '/'}")
    ids: dict[str, object] = {"uid": uid, "gid": gid, "umask": 0o022}
    if _may_set_groups():
        ids["additionalGids"] = list(dict.fromkeys(gids))
    return {**process, "env": variables, "user": ids}


def _rows(root: Path, name: str, fields: int) -> list[list[str]]:
    """A file that cannot be read counts as empty."""
    try:
        rows = account_rows(root, f"/etc/{name}")
    except (OSError, ValueError):
        return []
    return [row + [""] * fields for row in rows if len(row) > 2 and _is_id(row[2])]


def _is_id(text: str) -> bool:
    return text.isascii() and text.isdecimal() and len(text) <= 10 and int(text) < 2**31


@functools.cache
def _ranges(kind: str) -> list[range]:
    rows = (
        map(int, line.split()) for line in Path(f"/proc/self/{kind}_map").read_text().splitlines()
    )
    return [range(first, first + count) for first, _, count in rows]


def _exists(kind: str, number: int) -> bool:
    return any(number in each for each in _ranges(kind))


@functools.cache
def _may_set_groups() -> bool:
    """Not in a namespace that maps only root."""
    return Path("/proc/self/setgroups").read_text().strip() == "allow"
