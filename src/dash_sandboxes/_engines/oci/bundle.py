"""Turns a container's spec into a runtime's config, and into the files that it mounts."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..._model.images import DEFAULT_PATH
from ..._model.plan import ContainerSpec
from ..._model.project import Service
from ..._model.reach import wants_host_gateway
from ..._runtime.paths import read_if_there
from .. import first_process, name_files
from ..podman import networks, privileges
from ..podman.host import Host
from ..podman.images import PodmanImage
from ..worker.layout import RESOLVER
from . import mounts, resources, security
from .folders import Launch
from .runtimes import Runtime


class Place(NamedTuple):
    """Where one sample's container is among its others."""

    hostname: str
    shm_from: int | None
    # The paths of the namespaces to join, by the runtime's name for their kind.
    joined: Mapping[str, str]
    addresses: Sequence[str]
    on_hosts_network: bool
    is_online: bool
    # The folder of the container whose network it is on, and whose name files it shares.
    network_owner: Path
    volumes: Mapping[str, Path]


@dataclass(frozen=True)
class Blueprint:
    """What is the same for each sample."""

    spec: ContainerSpec[PodmanImage]
    runtime: Runtime
    layers: Sequence[str]
    process: Mapping[str, Any] = field(repr=False)
    linux: Mapping[str, Any]


def draw(
    spec: ContainerSpec[PodmanImage], layers: Sequence[str], runtime: Runtime, host: Host
) -> Blueprint:
    service = spec.service
    process = {
        "args": first_process.argv_of(spec),
        "cwd": spec.working_dir,
        "terminal": service.tty,
        **security.of_process(spec),
        **resources.of_process(service, host),
    }
    limits = resources.of_cgroup(service, host)
    if rules := security.device_rules(service, host):
        limits["devices"] = rules
    linux = {
        **security.of_container(spec, host, runtime.name),
        **({"resources": limits} if limits else {}),
        "sysctl": networks.sysctls_of(service, host),
    }
    return Blueprint(spec, runtime, layers, process, linux)


def write(folder: Path, blueprint: Blueprint, place: Place, host: Host, *, fills: bool) -> None:
    """Unless it `fills` them, volumes stay as they are."""
    spec, runtime, service = blueprint.spec, blueprint.runtime, blueprint.spec.service
    mounted = mounts.of_system(spec, host, on_hosts_network=place.on_hosts_network)
    owners: dict[str, list[int]] = {}
    for name, text in _name_files(service, place).items():
        is_own = name == "hostname" or place.network_owner == folder
        source = (
            _written(folder / name, text.encode(), 0o644) if is_own else place.network_owner / name
        )
        mounted.append(mounts.bind(source, f"/etc/{name}", *["ro"] * service.read_only))
    if place.shm_from:
        mounted.append(mounts.bind(folder / "shm", "/dev/shm"))
    mounted += mounts.of_task(spec, place.volumes)
    for number, (secret, content, mode) in enumerate(spec.written_secrets):
        source = _written(folder / f"secret-{number}", content, mode)
        owners[source.name] = [secret.uid or 0, secret.gid or 0]
        mounted.append(mounts.bind(source, secret.target))

    namespaces = _namespaces(service, place, host)
    config = {
        "ociVersion": "1.0.2",
        "root": {"path": "root", "readonly": service.read_only},
        "process": {**blueprint.process, "env": _variables(spec, place.hostname)},
        **({"hostname": place.hostname} if {"type": "uts"} in namespaces else {}),
        "mounts": mounts.in_order(mounted),
        "annotations": dict(service.annotations),
        "linux": {**blueprint.linux, "namespaces": namespaces, **runtime.cgroup_of(folder.name)},
    }
    to_fill = {
        mount.target: str(place.volumes[mount.source])
        for mount in spec.mounts
        if fills and mount.type == "volume" and mount.source and "nocopy" not in mount.options
    }
    Launch(
        runtime=list(runtime.argv),
        runtime_root=str(runtime.root),
        run_flags=["--no-new-keyring"] * privileges.shares_keyring(service, host),
        layers=list(blueprint.layers),
        is_rootless=host.rootless,
        config=config,
        user=spec.user,
        group_add=list(service.group_add),
        owns_working_dir=spec.owns_working_dir,
        keeps_stdin_open=service.stdin_open and not service.tty,
        shm_from=place.shm_from,
        to_fill=to_fill,
        owners=owners,
    ).write(folder)


def secrets_in(folder: Path) -> list[Path]:
    return list(folder.glob("secret-*"))


def _written(file: Path, content: bytes, mode: int) -> Path:
    """A restart or a fork keeps what the container has made of it."""
    if not file.exists():
        file.write_bytes(content)
        file.chmod(mode)
    return file


def _variables(spec: ContainerSpec[PodmanImage], hostname: str) -> list[str]:
    service, image = spec.service, spec.image
    usual = {
        "PATH": DEFAULT_PATH,
        "HOSTNAME": hostname,
        **({"TERM": "xterm"} if service.tty else {}),
    }
    images = {name: text for name, text in image.environment.items() if name not in image.emptied}
    given = {**usual, **images, "HOSTNAME": hostname, **service.environment}
    return [
        f"{name}={text}" for name, text in given.items() if name not in service.unset_environment
    ]


def _namespaces(service: Service, place: Place, host: Host) -> list[dict[str, str]]:
    is_hosts = {
        "mount": False,
        "pid": False,
        "network": place.on_hosts_network,
        "ipc": service.ipc == "host",
        "uts": service.uts == "host",
        "cgroup": service.cgroup == "host" or (not service.cgroup and host.cgroup_version == 1),
    }
    return [
        {"type": kind, **({"path": place.joined[kind]} if kind in place.joined else {})}
        for kind, is_shared in is_hosts.items()
        if not is_shared
    ]


def _hosts_name_servers() -> list[str]:
    return re.findall(r"(?m)^nameserver\s+(\S+)", read_if_there("/etc/resolv.conf"))


def _name_files(service: Service, place: Place) -> dict[str, str]:
    own = [(place.hostname, address) for address in place.addresses]
    if not (place.addresses or service.dns or service.dns_search or service.dns_opt):
        resolver = read_if_there("/etc/resolv.conf")
    else:
        # The host's domains would turn each lookup into several.
        servers = [RESOLVER] if place.addresses else service.dns or _hosts_name_servers()
        lines = {"search": service.dns_search, "options": service.dns_opt or ("ndots:0",)}
        resolver = "".join(f"nameserver {server}\n" for server in servers)
        resolver += "".join(f"{key} {' '.join(words)}\n" for key, words in lines.items() if words)
    leads_out = place.is_online and wants_host_gateway(service)
    gateway = networks.own_address() if leads_out else None
    hosts = name_files.hosts_file(
        service, own, on_hosts_network=place.on_hosts_network, gateway=gateway
    )
    return {
        "hostname": f"{place.hostname}\n",
        "hosts": hosts,
        "resolv.conf": resolver,
    }
