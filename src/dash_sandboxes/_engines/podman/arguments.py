"""Turns a service into the arguments of `podman run`, with Docker's defaults. Starts nothing."""

from __future__ import annotations

import json
import secrets
from collections.abc import Mapping

from ..._errors import ConfigError
from ..._guest import GUEST_PATH
from ..._model.project import Service
from . import limits, mounts, networks, privileges
from .client import commands as cli
from .host import Host
from .images import Image
from .names import Names

_IDLE = ("tail", "-f", "/dev/null")
_DOCKER_SHM_SIZE = 64 * 1024**2

_AS_DOCKER = (
    "--pull=never",
    "--http-proxy=false",
    "--systemd=false",
    "--sdnotify=ignore",
    # We run the checks. Podman's need systemd, and would run beside ours where it is there.
    "--no-healthcheck",
    # The journal cannot be read back everywhere, and a service may print without end.
    "--log-driver=k8s-file",
    "--log-opt=max-size=4m",
)


def user(service: Service, image: Image) -> str:
    return service.user or image.user


def working_dir(service: Service, image: Image) -> str:
    return service.working_dir or image.working_dir or service.fallback_working_dir


def main_process(service: Service, image: Image) -> list[str]:
    """The argv of PID 1, by Docker's rules for entrypoints and commands."""
    entrypoint = image.entrypoint if service.entrypoint is None else service.entrypoint
    if service.idle and not entrypoint:
        return [GUEST_PATH, "init"]
    command = _IDLE if service.idle else service.command
    if not command:
        command = () if service.entrypoint else image.command
    argv = [*(() if entrypoint == ("",) else entrypoint), *command]
    if not argv:
        raise ConfigError(
            f"Service {service.name!r} has no command, and neither has its image.",
            remedy="Give it one, such as `command: tail -f /dev/null`.",
        )
    return [GUEST_PATH, "init", "--", *argv] if service.init else argv


def guest_makes_working_dir(service: Service, image: Image) -> bool:
    """Nothing needs it before the guest is up, and the guest can: that saves two processes."""
    return (
        working_dir(service, image) not in ("/", image.working_dir)
        and main_process(service, image) == [GUEST_PATH, "init"]
        and not service.read_only
        and {"CHOWN", "DAC_OVERRIDE"} <= privileges.capabilities(service)
    )


def service_flags(service: Service, names: Names, host: Host) -> list[str]:
    """What needs no image, so that `prepare` can refuse or warn before it gets one."""
    options = {
        "user": service.user,
        "shm-size": _shm_size(service),
        "stop-signal": service.stop_signal,
        "restart": None if service.restart == "no" else service.restart,
        "pid": service.pid and names.namespace(service.pid),
        "ipc": service.ipc and names.namespace(service.ipc),
        "userns": service.userns_mode,
        "cgroupns": service.cgroup,
    }
    quote = cli.csv_field if host.version < (5,) else str
    return [
        *_AS_DOCKER,
        *(f"--{name}={value}" for name, value in options.items() if value),
        *(["--tty"] if service.tty else []),
        *(["--interactive"] if service.stdin_open else []),
        *(_read_only_flags(service, host) if service.read_only else []),
        *(f"--group-add={group}" for group in service.group_add),
        *(f"--annotation={quote(f'{key}={value}')}" for key, value in service.annotations.items()),
        *hostname_flags(service),
        *limits.cgroup_flags(service.limits, host),
        *limits.ulimit_flags(service.ulimits, host),
        *limits.oom_flags(service.oom_score_adj, host),
        *mounts.flags(service, names),
        *networks.flags(service, names, host),
    ]


def image_flags(service: Service, image: Image, host: Host) -> list[str]:
    folder = "/" if guest_makes_working_dir(service, image) else working_dir(service, image)
    # Podman sets these two in every container, and Docker only the second, with a terminal.
    injected = {"container", *([] if service.tty else ["TERM"])} - image.environment.keys()
    return [
        f"--entrypoint={json.dumps(main_process(service, image))}",
        # Podman makes the image's own if it is missing, but not one that a flag names.
        *([] if folder == image.working_dir else [f"--workdir={folder}"]),
        *(
            f"--unsetenv={name}"
            for name in sorted({*injected, *image.emptied, *service.unset_environment})
        ),
        *privileges.flags(service, user(service, image), host),
    ]


def _shm_size(service: Service) -> int | None:
    has_its_own = service.ipc in (None, "private", "shareable")
    return (service.shm_size or _DOCKER_SHM_SIZE) if has_its_own else None


def _read_only_flags(service: Service, host: Host) -> list[str]:
    """Docker leaves only /dev/shm writable. Podman adds /tmp and /run, or later takes that too."""
    flags = ["--read-only", "--read-only-tmpfs=false"]
    size = _shm_size(service)
    if host.version >= (4, 7) and size and all(m.target != "/dev/shm" for m in service.mounts):
        flags.append(f"--tmpfs=/dev/shm:noexec,mode=1777,size={size}")
    return flags


def hostname_flags(service: Service) -> list[str]:
    """Docker sets HOSTNAME for every process, and Podman only for the first. So we choose it."""
    if service.uts == "host" or (service.network_mode == "host" and not service.hostname):
        return ["--uts=host"]
    name = service.hostname or secrets.token_hex(6)
    variable = [] if "HOSTNAME" in service.environment else [f"--env=HOSTNAME={name}"]
    return [f"--hostname={name}", *variable]


def label_flags(labels: Mapping[str, str]) -> list[str]:
    return [f"--label={key}={value}" for key, value in labels.items()]
