"""Apptainer's command lines, and the environment in which they run."""

import csv
import io
import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..._model.engine import LOGIN_SHELL
from ..._model.linux import ALL_CAPABILITIES, DOCKER_CAPABILITIES
from ..._model.project import Limits
from ..._runtime.processes import require_program
from .subordinate_ids import as_namespace_root, job_command, subordinate_ids

GUEST = "/.singularity.d/dash-sandboxes/guest"
# Where --nv puts the driver.
LIBRARIES = "/.singularity.d/libs"
# PID 1 exits on a signal once its start script has gone. A logout would then kill our other
# processes before they could tell of it.
_STAY = "stay"
DOCTOR = "Run `dash-sandboxes doctor --provider apptainer` to check this host."

# Apptainer reads a flag from every APPTAINER_* variable, and passes on proxies whatever it is told.
_HOST_VARIABLES = (
    "DBUS_SESSION_BUS_ADDRESS",
    "HOME",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "TMPDIR",
    "USER",
    "XDG_RUNTIME_DIR",
)

# Where Apptainer mounts things of its own.
_OWN_FOLDERS = ("/dev", "/proc", "/sys", LIBRARIES)
_OWN_FILES = ("/etc/hostname", "/etc/resolv.conf")

LIMIT_FLAGS = {
    "memory": "--memory",
    "memory_reservation": "--memory-reservation",
    "memory_swap": "--memory-swap",
    "cpus": "--cpus",
    "cpu_shares": "--cpu-shares",
    "cpuset": "--cpuset-cpus",
    "pids": "--pids-limit",
}


@dataclass(frozen=True)
class Bind:
    source: Path
    target: str
    read_only: bool = True


@dataclass(frozen=True)
class Setup:
    options: list[str]
    binds: list[Bind]
    # Why the layers need fuse-overlayfs, which only Apptainer mounts.
    why_fuse: str | None = None
    # The options of each tmpfs that is to be mounted in the sample's folder, by its path there.
    tmpfs: Mapping[str, list[str]] = field(default_factory=dict)
    # The paths of the "user" and "network" namespaces to start in, if they are ours.
    namespaces: Mapping[str, str | None] | None = None

    @property
    def needs_our_namespace(self) -> bool:
        return bool(self.tmpfs or self.namespaces)


def program() -> str:
    return require_program(
        "apptainer",
        "Load your site's module (`module load apptainer`), or install it without root: "
        "`conda install -c conda-forge apptainer`. Ubuntu 24.04 and later need its .deb package.",
    )


def host_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _HOST_VARIABLES if name in os.environ}


def exec_as_root(image: Path, binds: list[Bind], command: list[str]) -> list[str]:
    """With the ids that a sandbox has, and no writable layer."""
    return [
        *(program(), "--quiet", "exec", *_root_options(), "--writable", "--no-eval", "--pwd=/"),
        *("--no-mount=tmp,home,cwd,hostfs,bind-paths", *map(_mount_option, binds)),
        *(str(image), *command),
    ]


@dataclass(frozen=True)
class InstanceCommands:
    name: str
    folder: Path
    # With SYS_ADMIN, which Docker leaves out, root inside could make a read-only mount writable.
    capabilities: frozenset[str] = DOCKER_CAPABILITIES

    @property
    def env(self) -> dict[str, str]:
        """Apptainer's records of the instance go in the sample's folder, not in a shared home."""
        return host_environment() | {"APPTAINER_CONFIGDIR": str(self.folder / "records")}

    def start(self, setup: Setup, *, own_overlay: bool) -> list[str]:
        """To be run in the folder: --overlay cannot take a path with a comma or a colon."""
        # PID 1 is a host program. One capability more than commands have puts its /proc entry,
        # which leads to that program's file, out of their reach.
        options = _process_options(self.capabilities | {"WAKE_ALARM"})
        command = [
            *(program(), "--quiet", "instance", "start", *options, "--pid-file=pid"),
            # /tmp then lies in the writable layer, and not in Apptainer's 64 MB of memory.
            *("--containall", "--no-mount=tmp,home,cwd,hostfs,bind-paths", *setup.options),
            *map(_mount_option, setup.binds),
        ]
        steps: dict[str, object] = {"tmpfs": setup.tmpfs}
        if own_overlay and not setup.why_fuse:
            steps["mount_points"] = _mount_points(setup)
            command += ["--writable", "./root", self.name, _STAY]
        elif setup.needs_our_namespace:
            command += ["--overlay=layer", "./image", self.name, _STAY]
        else:
            return [*command, *_root_options(), "--overlay=layer", "./image", self.name, _STAY]
        if setup.namespaces or os.geteuid() == 0:
            joined = json.dumps(setup.namespaces or {"user": None, "network": None})
            return job_command(joined, "run", self.folder, json.dumps(steps), *command)
        return as_namespace_root("run", self.folder, json.dumps(steps), *command)

    def guest(self, user: str, *arguments: str, cwd: str = "/") -> list[str]:
        """Apptainer joins an instance only as root, so the guest takes on the user itself."""
        return [
            *(program(), "--quiet", "exec", *_process_options(self.capabilities), f"--pwd={cwd}"),
            *(f"instance://{self.name}", GUEST, "as", user or "0", *arguments),
        ]

    def shell(self, user: str, cwd: str) -> tuple[str, ...]:
        command = self.guest(user, "init", "--", "/bin/sh", "-c", LOGIN_SHELL, cwd=cwd)
        return ("env", "-i", *(f"{name}={value}" for name, value in self.env.items()), *command)


def _mount_points(setup: Setup) -> dict[str, bool]:
    """Whether each is a folder."""
    points = dict.fromkeys(_OWN_FOLDERS, True) | dict.fromkeys(_OWN_FILES, False)
    if "--nv" in setup.options and shutil.which("nvidia-smi"):
        points["/usr/bin/nvidia-smi"] = False
    return points | {bind.target: bind.source.is_dir() for bind in setup.binds}


def _process_options(capabilities: frozenset[str]) -> list[str]:
    dropped = ",".join(sorted(ALL_CAPABILITIES - capabilities))
    return ["--cleanenv", "--no-eval", "--no-umask", f"--drop-caps={dropped}"]


def _mount_option(bind: Bind) -> str:
    fields = ["type=bind", f"source={bind.source}", f"destination={bind.target}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow([*fields, "ro"] if bind.read_only else fields)
    return f"--mount={line.getvalue()}"


def limit_options(limits: Limits) -> dict[str, str]:
    """By the name of each limit that is set."""
    values = {name: getattr(limits, name) for name in LIMIT_FLAGS}
    return {name: f"{LIMIT_FLAGS[name]}={to}" for name, to in values.items() if to is not None}


def _root_options() -> list[str]:
    if os.geteuid() == 0:
        return []
    # The host's `fakeroot` library would be loaded into programs built for another libc.
    options = ["--fakeroot", "--ignore-fakeroot-command"]
    return options if subordinate_ids() else [*options, "--ignore-subuid"]
