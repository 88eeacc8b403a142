"""What is mounted in a container, as a runtime takes it."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ..._guest import GUEST_DIR, guest_folder
from ..._model.images import Image
from ..._model.plan import ContainerSpec
from ..._model.project import Mount
from ..host_files import nested_binds
from ..podman.host import Host
from . import security

Mounted = dict[str, Any]

_HARMLESS = ("nosuid", "noexec", "nodev")
_NOT_FOR_THE_KERNEL = ("z", "Z", "nocopy")
_FLAGS = {os.ST_NOSUID: "nosuid", os.ST_NODEV: "nodev", os.ST_NOEXEC: "noexec"}


def of_system(spec: ContainerSpec[Image], host: Host, *, on_hosts_network: bool) -> list[Mounted]:
    service = spec.service
    access = "rw" if service.privileged else "ro"
    has_tty_group = any(row["size"] > 5 for row in host.id_ranges("gidmap")) or not host.rootless
    terminals = ("newinstance", "ptmxmode=0666", "mode=0620", *(["gid=5"] * has_tty_group))
    found = [
        _special("/proc", "proc", *_HARMLESS),
        _special("/dev", "tmpfs", "nosuid", "strictatime", "mode=755", "size=65536k"),
        _special("/dev/pts", "devpts", "nosuid", "noexec", *terminals),
        # Only the owner of a network namespace may mount its sysfs.
        bind("/sys", "/sys", *_HARMLESS, "rro", "ro")
        if host.rootless and on_hosts_network
        else _special("/sys", "sysfs", *_HARMLESS, access),
        _special("/sys/fs/cgroup", "cgroup", *_HARMLESS, "relatime", access),
        bind(guest_folder(host.architecture), GUEST_DIR, "ro"),
    ]
    if service.ipc == "host":
        shared = filter(os.path.isdir, ("/dev/shm", "/dev/mqueue"))
        found += [bind(folder, folder) for folder in shared]
    else:
        found.append(_special("/dev/mqueue", "mqueue", *_HARMLESS))
    if size := spec.shm_size:
        found.append(_special("/dev/shm", "tmpfs", *_HARMLESS, "mode=1777", f"size={size}"))
    return found + [bind(source, to) for to, (source, _) in security.devices(service).items()]


def of_task(spec: ContainerSpec[Image], volumes: Mapping[str, Path]) -> Iterator[Mounted]:
    """`volumes` has each one's folder."""
    for mount in spec.mounts:
        options = [each for each in mount.options if each not in _NOT_FOR_THE_KERNEL]
        options += ["ro"] * mount.read_only
        if mount.type == "tmpfs":
            defaults = [each for each in _HARMLESS if each.removeprefix("no") not in options]
            yield _special(mount.target, "tmpfs", *defaults, *options)
        else:
            yield bind(_source_of(mount, volumes), mount.target, *options)
    for source, target in nested_binds(spec.mounts):
        yield bind(source, target, "ro")


def _source_of(mount: Mount, volumes: Mapping[str, Path]) -> Path:
    assert mount.source
    return volumes[mount.source] if mount.type == "volume" else Path(mount.source)


def in_order(mounts: list[Mounted]) -> list[Mounted]:
    """Each after those that it lies in. Of those with one target, the last counts."""
    by_target = {PurePosixPath(each["destination"]): each for each in mounts}
    return [by_target[target] for target in sorted(by_target, key=lambda each: len(each.parts))]


def bind(source: Path | str, target: str, *options: str) -> Mounted:
    # To make it read-only, a user namespace must name the flags that it may not take away.
    flags = os.statvfs(source).f_flag if "ro" in options else 0
    locked = [name for flag, name in _FLAGS.items() if flags & flag]
    return {
        "destination": target,
        "type": "bind",
        "source": str(source),
        "options": ["rbind", "rprivate", *locked, *options],
    }


def _special(target: str, kind: str, *options: str) -> Mounted:
    return {"destination": target, "type": kind, "source": kind, "options": list(options)}
