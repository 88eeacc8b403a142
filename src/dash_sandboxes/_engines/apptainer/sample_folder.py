"""Fills a sample's folder: its writable layer, and the files that are mounted into it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from ..._guest import guest_folder
from ..._model.images import DEFAULT_PATH, Image
from ..._model.plan import ContainerSpec, random_hostname
from ..._model.project import Mount, Service
from ..._model.reach import names_on
from ..._runtime.logs import not_enforced
from ..host_files import key_of, nested_binds, require_mount_sources
from ..layers import make_layer
from ..name_files import hosts_file
from ..worker.layout import RESOLVER
from . import file_systems, gpus
from .commands import GUEST, LIBRARIES, Bind, Setup
from .image import UnpackedImage
from .unsupported import can_set

_SHM = "/dev/shm"


class Place(NamedTuple):
    """Where a service is on the network."""

    is_hosts: bool = False
    # With none of ours, it has only its loopback.
    namespaces: Mapping[str, str | None] | None = None
    addresses: Sequence[str] = ()


def upper_in(folder: Path) -> Path:
    """The writable layer. Apptainer's --overlay looks for this name in the folder above it."""
    return folder / "layer" / "upper"


def fill(
    folder: Path, spec: ContainerSpec[UnpackedImage], place: Place, volumes: list[Bind]
) -> Setup:
    service, image = spec.service, spec.image
    require_mount_sources(spec)
    for part in ("layer/work", "root", "records", "files"):
        (folder / part).mkdir(parents=True)
    (folder / "image").symlink_to(image.rootfs)
    if not (upper := upper_in(folder)).exists():  # a fork has its own
        _make_layer(upper, image)

    hostname = service.hostname or random_hostname()
    options = [f"--hostname={hostname}"]
    # Left to itself, Apptainer would copy in the host's name servers and search domains.
    if place.namespaces:
        options.append(f"--dns={RESOLVER}")
    elif not place.is_hosts:
        options += ["--net", "--network=none", "--dns=127.0.0.1"]
    if service.gpus:
        gpus.require_driver()
        options.append("--nv")
    binds = {bind.target: bind for bind in (*volumes, *_binds(folder, spec, hostname, place))}
    tmpfs = {}
    for mount in _tmpfs_mounts(spec):
        path = f"files/{key_of(mount.type, mount.target)}"
        (folder / path).mkdir(exist_ok=True)
        tmpfs[path] = ["mode=1777", *mount.options]
        binds[mount.target] = Bind(folder / path, mount.target, mount.read_only)
    why_fuse = file_systems.why_fuse(image.rootfs, folder.parent)
    in_order = [binds[target] for target in sorted(binds)]
    return Setup(options, in_order, why_fuse, tmpfs, place.namespaces)


def _make_layer(upper: Path, image: UnpackedImage) -> None:
    make_layer(upper, [image.rootfs])
    for name in ("dev", "proc", "sys"):  # the only mount points that Apptainer will not make
        if not os.path.lexists(image.rootfs / name):
            (upper / name).mkdir()


def _tmpfs_mounts(spec: ContainerSpec[Image]) -> Iterator[Mount]:
    size = spec.service.shm_size
    if size and all(mount.target != _SHM for mount in spec.mounts):
        yield Mount(type="tmpfs", target=_SHM, options=(f"size={size}",))
    yield from (mount for mount in spec.mounts if mount.type == "tmpfs")


def _binds(folder: Path, spec: ContainerSpec[Image], hostname: str, place: Place) -> Iterator[Bind]:
    """The last for a target counts."""
    service, image = spec.service, spec.image

    def file(target: str, content: str | bytes, mode: int, *, read_only: bool = True) -> Bind:
        source = folder / "files" / key_of(target)
        data = content.encode(errors="surrogateescape") if isinstance(content, str) else content
        source.write_bytes(data)
        source.chmod(mode)
        return Bind(source, target, read_only)

    guest = guest_folder(os.uname().machine) / "guest"
    yield Bind(guest, GUEST)
    # The image's own start script is no part of what the task asked for.
    yield Bind(guest, "/.singularity.d/startscript")
    # Apptainer passes on all of /sys, writable, and the account may own cgroups of the host there.
    for mounted in psutil.disk_partitions(all=True):
        if mounted.fstype.startswith("cgroup") and mounted.mountpoint.startswith("/sys/"):
            yield Bind(Path(mounted.mountpoint), mounted.mountpoint)
    if image.environment:
        # Apptainer's own version can be misquoted, and then it silently sets none of them.
        yield file("/.singularity.d/env/10-docker2singularity.sh", _image_variables(image), 0o600)
    # Apptainer sources this for every process that joins, so no value is on a command line.
    variables = _variables(service, image, hostname)
    yield file("/.singularity.d/env/99-zz-dash-sandboxes.sh", variables, 0o600)
    yield file("/etc/hosts", _hosts(service, hostname, place), 0o644, read_only=False)
    if service.gpus:
        yield file(gpus.LOADER_SETTINGS, f"{LIBRARIES}\n", 0o644)
    binds = [mount for mount in spec.mounts if mount.type == "bind"]
    for mount in binds:
        if mount.source:
            yield Bind(Path(mount.source), mount.target, mount.read_only)
    for source, target in nested_binds(binds):
        yield Bind(source, target)
    for secret, content, mode in spec.written_secrets:
        yield file(secret.target, content, mode)


def _exports(values: Mapping[str, str]) -> list[str]:
    quoted = {name: value.replace("'", "'\"'\"'") for name, value in values.items()}
    return [f"export {name}='{value}'" for name, value in quoted.items()]


def _image_variables(image: Image) -> str:
    usable = {name: value for name, value in image.environment.items() if can_set(name)}
    if lost := sorted(image.environment.keys() - usable.keys()):
        not_enforced(f"Apptainer cannot set these variables of the image: {lost}.")
    return "\n".join(_exports(usable)) + "\n"


def _variables(service: Service, image: Image, hostname: str) -> str:
    # Apptainer puts back a HOME or LANG that is unset, and drops one that is empty.
    lines = [f'export PATH="${{PATH:-{DEFAULT_PATH}}}" LANG="${{LANG:-}}"']
    values = {"HOME": image.environment.get("HOME", ""), "HOSTNAME": hostname}
    lines += _exports(values | gpus.variables(service))
    for name in service.unset_environment:
        lines.append(f"{name}=''" if name in ("HOME", "LANG") else f"unset {name}")
    return "\n".join(lines) + "\n"


def _hosts(service: Service, hostname: str, place: Place) -> str:
    names = [hostname]
    if not place.addresses:  # so it has no name server
        names += [name for key in service.networks for name in names_on(service, key)]
    own = [(name, at) for name in dict.fromkeys(names) for at in place.addresses or ["127.0.0.1"]]
    return hosts_file(service, own, on_hosts_network=place.is_hosts)
