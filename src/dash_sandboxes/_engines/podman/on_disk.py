"""What a local Podman keeps of a running container, read without starting a process.

If a later Podman lays its store out otherwise, we find nothing here and lose only evidence.
"""

import contextlib
import json
import posixpath
from pathlib import Path

from ..._errors import ended_by_host
from ..._runtime.paths import read_if_there
from ..first_process import pid_in
from ..layers import Layers
from .host import Host


def pid_file(host: Host, container_id: str) -> Path:
    return host.folder_of("containers", "runRoot") / container_id / "userdata/pidfile"


class OnDisk:
    def __init__(self, host: Host, name: str, container_id: str, folder: Path | None) -> None:
        """`folder` is where podman was started, if the container has a memory limit."""
        self._name, self._id = name, container_id
        self._pid_file = pid_file(host, container_id)
        self._first_pid = read_if_there(self._pid_file)
        self._first_version = _version_of(self._pid_file)
        self.is_visible = self.pid() is not None
        userdata = host.folder_of("containers") / container_id / "userdata"
        # Its writable folder, the layers below that, and the source of each mount by its target.
        self.own, self.below, self.sources = _folders(userdata)
        self._layers = Layers(name, image=self.below, own=[self.own] if self.own else [])
        # Its monitor notes an out-of-memory kill in one of these, depending on its version.
        self._oom_notes = [folder / "oom", userdata / "oom"] if folder else []
        self._has_outlived_a_kill = False

    def pid(self) -> int | None:
        """Of its first process."""
        return pid_in(self._pid_file, self._id)

    def forget_kills_outlived(self) -> None:
        """So that they explain no later death."""
        for note in self._oom_notes:
            if note.exists() and self.pid():
                with contextlib.suppress(OSError):
                    note.unlink()
                    self._has_outlived_a_kill = True

    def ran_out_of_memory(self, *, podman_says: bool) -> bool:
        """Podman 4 never says so, and Podman 5 does ever after."""
        is_noted = any(note.exists() for note in self._oom_notes)
        return is_noted or (podman_says and not self._has_outlived_a_kill)

    def require_intact(self, *, restarts_itself: bool) -> None:
        self._layers.require_intact()
        if not self._first_pid:
            return
        if _version_of(self._pid_file) == self._first_version:
            return
        if not self._pid_file.parent.exists():
            raise ended_by_host(f"Podman's records of the sandbox {self._name} are gone.")
        if not restarts_itself and read_if_there(self._pid_file) not in ("", self._first_pid):
            raise ended_by_host(f"The sandbox {self._name} was restarted on the host.")


def _version_of(file: Path) -> int | None:
    try:
        return file.stat().st_mtime_ns
    except OSError:
        return None


def _folders(userdata: Path) -> tuple[Path | None, list[Path], dict[str, Path]]:
    with contextlib.suppress(ValueError, LookupError):
        config = json.loads(read_if_there(userdata / "config.json"))
        root = Path(config["root"]["path"])
        sources = {
            posixpath.normpath(mount["destination"]): Path(mount.get("source", ""))
            for mount in config["mounts"]
        }
        if root.name != "merged":  # a driver that copies the image
            return root, [], sources
        links = filter(None, read_if_there(root.with_name("lower")).split(":"))
        lower = [root.parent.with_name("l") / Path(link).name for link in links]
        return root.with_name("diff"), lower, sources
    return None, [], {}
