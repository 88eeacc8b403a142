"""The host's files that engines share: what a task mounts, and names for what is cached."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

import psutil

from .._errors import ConfigError
from .._model.images import Image
from .._model.plan import ContainerSpec
from .._model.project import Mount

_NETWORK_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "cifs", "smb", "beegfs", "ceph", "panfs", "afs")


def require_mount_sources(spec: ContainerSpec[Image]) -> None:
    """Make the folders that Docker would make, and refuse other sources that are missing."""
    for mount in spec.mounts:
        if mount.type != "bind" or mount.source is None or os.access(mount.source, os.F_OK):
            continue
        try:
            source = Path(mount.source)
            source.mkdir(parents=True, exist_ok=True) if mount.create_host_path else source.stat()
        except OSError as error:
            raise ConfigError(
                f"Service {spec.service.name!r} cannot mount {mount.source} on "
                f"{os.uname().nodename}: {error.strerror}.",
                remedy="Create it, or correct the path.",
            ) from error


def file_system(path: Path) -> tuple[str, list[str]]:
    """The type and the options of the mount that holds a path."""
    real = path.resolve()
    mounts = [m for m in psutil.disk_partitions(all=True) if real.is_relative_to(m.mountpoint)]
    # Of mounts on one folder, the last is on top.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return (mount.fstype, mount.opts.split(",")) if mount else ("", [])


def is_on_the_network(kind: str) -> bool:
    return kind.removeprefix("fuse.").startswith(_NETWORK_FILE_SYSTEMS)


def nested_binds(mounts: Sequence[Mount]) -> Iterator[tuple[Path, str]]:
    """Sources and targets to mount read-only, since only Docker's read-only binds cover them."""
    targets = [PurePosixPath(mount.target) for mount in mounts]
    for mount, target in zip(mounts, targets, strict=True):
        if mount.type != "bind" or not mount.read_only or mount.source is None:
            continue
        covers = [other for other in targets if target in other.parents]
        for below in _mounts_below(Path(mount.source)):
            if not any((target / below).is_relative_to(other) for other in covers):
                yield Path(mount.source, below), str(target / below)


def _mounts_below(folder: Path) -> list[Path]:
    """The mount points that can be reached under a folder, relative to it."""
    real = folder.resolve()
    points = {Path(mount.mountpoint) for mount in psutil.disk_partitions(all=True)}
    below = (point for point in points if real in point.parents and os.access(point, os.F_OK))
    return sorted(point.relative_to(real) for point in below)


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
