"""A sandbox's files, which lie in Podman's store, and what can be told from them.

    HOME/NAME@RUN/sandbox.json       its labels
                  volumes/KEY
                  ID/launch.json     how to run that container
                  ID/upper           its writable layer

A link in the user's state folder leads to each HOME, so that a listing needs no Podman. If that
link is deleted, `ps` and `clean` miss those sandboxes until the next start makes it again.
"""

import contextlib
import errno
import hashlib
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._errors import EngineError
from ..._runtime.paths import state_dir, write_whole
from ..first_process import pid_in
from ..labels import Record

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Launch:
    # The command before its subcommand, and the folder of its state.
    runtime: list[str]
    runtime_root: str
    run_flags: list[str]
    # The image's folders, the top one first.
    layers: list[str]
    is_rootless: bool
    # The runtime's config, but for what depends on the image's account files.
    config: dict[str, Any] = field(repr=False)
    user: str
    group_add: list[str]
    owns_working_dir: bool
    keeps_stdin_open: bool
    # The process whose /dev/shm it shares.
    shm_from: int | None
    # The folders of the volumes that get the image's files if they are empty, by target.
    to_fill: dict[str, str]
    # The ids to which files in the container's folder are to belong, by name.
    owners: dict[str, list[int]]

    def write(self, container: Path) -> None:
        """In one step, since `shell` or `clean` may read it during a restart."""
        text = json.dumps({"format": FORMAT, **vars(self)})
        write_whole(container / "launch.json", text.encode())

    @classmethod
    def read(cls, container: Path) -> Self:
        try:
            stored = json.loads((container / "launch.json").read_bytes())
            if stored.pop("format") == FORMAT:
                return cls(**stored)
        except (OSError, ValueError, LookupError, TypeError):
            pass
        raise EngineError(
            f"The files in {container} are gone, or were made by a later version of dash-sandboxes."
        )

    def command(self, *arguments: str) -> list[str]:
        return [*self.runtime, f"--root={self.runtime_root}", *arguments]


def record_in(sandbox: Path) -> Record:
    return Record(sandbox / "sandbox.json")


def is_kept(sandbox: Path) -> bool:
    return any(each.labels.get("keep") for each in record_in(sandbox).read(""))


def containers_in(sandbox: Path) -> list[Path]:
    """Each is named by its id."""
    return [launch.parent for launch in sandbox.glob("*/launch.json")]


def upper_in(container: Path) -> Path:
    return container / "upper"


def first_pid(container: Path) -> int | None:
    return pid_in(container / "pid", container.name)


def is_running(pid: int) -> bool:
    """Of a process whose end has not been reported, so that its pid is no other's."""
    try:
        Path(f"/proc/{pid}/mountinfo").open("rb").close()
    except (FileNotFoundError, ProcessLookupError):
        return False
    except OSError as error:
        return error.errno != errno.EINVAL  # it has let go of its namespaces
    return True


def _links() -> Path:
    """One folder a machine, since a cluster's nodes share their homes."""
    return state_dir(f"oci-{os.uname().nodename}")


def make_known(home: Path) -> None:
    with contextlib.suppress(FileExistsError):
        (_links() / hashlib.sha256(bytes(home)).hexdigest()[:24]).symlink_to(home)


def sandbox_folders() -> list[Path]:
    found: list[Path] = []
    for link in _links().iterdir():
        with contextlib.suppress(OSError):  # its store may be gone
            found += link.readlink().glob("*@*")
    return found
