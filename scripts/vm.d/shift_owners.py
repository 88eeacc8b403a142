"""Give root's Podman store the owners that it would have as a user's: FOLDER USER."""

import os
import pwd
import sys
from pathlib import Path


def first_subordinate(file, user):
    ranges = (line.split(":") for line in Path(file).read_text().splitlines())
    return next(int(first) for name, first, _ in ranges if name == user)


def shift(folder, user):
    account = pwd.getpwnam(user)
    uids, gids = first_subordinate("/etc/subuid", user), first_subordinate("/etc/subgid", user)
    # All are read before any is changed, or a file with two names would be shifted twice.
    for path, old in [(path, path.lstat()) for path in (folder, *folder.rglob("*"))]:
        os.lchown(
            path,
            uids + old.st_uid - 1 if old.st_uid else account.pw_uid,
            gids + old.st_gid - 1 if old.st_gid else account.pw_gid,
        )
        if not path.is_symlink():  # a change of owner clears the set-id bits
            path.chmod(old.st_mode)


if __name__ == "__main__":
    shift(Path(sys.argv[1]), sys.argv[2])
