"""Turns a container's spec into the flags of `podman run`."""

import json

from ..._model.images import Image
from ..._model.plan import ContainerSpec, random_hostname
from ..._model.project import Service
from .. import first_process
from ..worker.client import Gateway
from . import limits, mounts, networks, own_networks, privileges
from .client import csv_field
from .host import Host
from .images import PodmanImage
from .names import Names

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


def service_flags(spec: ContainerSpec[Image], host: Host) -> list[str]:
    """What needs neither the image nor a sample's names."""
    service = spec.service
    options = {
        "shm-size": spec.shm_size,
        "stop-signal": service.stop_signal,
        "restart": None if service.restart == "no" else service.restart,
        # The user's `keep-id` would run every command as their account, root's too.
        "userns": service.userns_mode or "host",
        "cgroupns": service.cgroup,
    }
    score = limits.oom_score(service.oom_score_adj, host)
    quote = csv_field if host.version < (5,) else str
    return [
        *_AS_DOCKER,
        *(f"--{name}={value}" for name, value in options.items() if value),
        *(["--tty"] if service.tty else []),
        *(["--interactive"] if service.stdin_open else []),
        *(_read_only_flags(spec, host) if service.read_only else []),
        *(f"--group-add={group}" for group in service.group_add),
        *(f"--annotation={quote(f'{key}={value}')}" for key, value in service.annotations.items()),
        *limits.cgroup_flags(service.limits, host),
        *limits.ulimit_flags({**limits.core_files(host), **service.ulimits}, host),
        *([] if score is None else [f"--oom-score-adj={score}"]),
        *privileges.flags(service, host),
        *privileges.seccomp_flags(spec, host),
    ]


def image_flags(spec: ContainerSpec[PodmanImage], host: Host) -> list[str]:
    service, image = spec.service, spec.image
    folder = "/" if guest_makes_working_dir(spec) else spec.working_dir
    # Unless root is named, Podman gives it none of its groups.
    user = service.user or ("0" if not image.user and service.has_usual_ids else None)
    # Podman sets these two in every container, and Docker only the second, with a terminal.
    injected = {"container", *([] if service.tty else ["TERM"])} - image.environment.keys()
    return [
        *([f"--user={user}"] if user else []),
        f"--entrypoint={json.dumps(first_process.argv_of(spec))}",
        # Podman makes the image's own if it is missing, but not one that a flag names.
        *([] if folder == image.working_dir else [f"--workdir={folder}"]),
        *(
            f"--unsetenv={name}"
            for name in sorted({*injected, *image.emptied, *service.unset_environment})
        ),
        *privileges.capability_flags(spec, host),
    ]


async def sample_flags(
    spec: ContainerSpec[Image], names: Names, host: Host, gateway: Gateway | None = None
) -> list[str]:
    """What differs from one sample to the next."""
    service = spec.service
    hostname = _hostname(service)
    place = own_networks.place_of(service, gateway, hostname) if gateway else None
    namespaces = {"pid": service.pid, "ipc": service.ipc}
    return [
        *(f"--{name}={names.namespace(mode)}" for name, mode in namespaces.items() if mode),
        *_hostname_flags(service, hostname),
        *mounts.flags(spec, names),
        *privileges.selinux_flags(spec, names.project, host),
        *await networks.flags(service, names, host, place),
    ]


def guest_makes_working_dir(spec: ContainerSpec[Image]) -> bool:
    """Nothing needs it before the guest is up, and the guest can: that saves two processes."""
    return (
        spec.working_dir not in ("/", spec.image.working_dir)
        and not spec.argv
        and not spec.service.read_only
        and {"CHOWN", "DAC_OVERRIDE"} <= spec.capabilities
    )


def _read_only_flags(spec: ContainerSpec[Image], host: Host) -> list[str]:
    """Docker leaves only /dev/shm writable. Podman adds /tmp and /run, or later takes that too."""
    flags = ["--read-only", "--read-only-tmpfs=false"]
    size = spec.shm_size
    if host.version >= (4, 7) and size and all(m.target != "/dev/shm" for m in spec.mounts):
        flags.append(f"--tmpfs=/dev/shm:noexec,mode=1777,size={size}")
    return flags


def _hostname(service: Service) -> str | None:
    """Docker sets HOSTNAME for every process, and Podman only for the first. So we choose it."""
    if service.uts == "host" or (service.network_mode == "host" and not service.hostname):
        return None
    return service.hostname or random_hostname()


def _hostname_flags(service: Service, name: str | None) -> list[str]:
    if name is None:
        return ["--uts=host"]
    variable = [] if "HOSTNAME" in service.environment else [f"--env=HOSTNAME={name}"]
    return [f"--hostname={name}", *variable]
