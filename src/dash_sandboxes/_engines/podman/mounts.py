"""Volumes, binds, tmpfs and secrets: their flags, and the files that are copied in instead."""

from __future__ import annotations

import io
import os
import tarfile
import time
from collections.abc import Iterable
from pathlib import Path

from ..._errors import ConfigError
from ..._model.project import Mount, Secret, Service
from .client import commands as cli
from .host import Host
from .names import Names


def flags(service: Service, names: Names) -> list[str]:
    found = [_mount_flag(mount, names) for mount in service.mounts]
    for secret in service.secrets:
        if not is_copied(secret):
            bind = Mount(type="bind", source=secret.file, target=secret.target, read_only=True)
            found.append(_mount_flag(bind, names))
    for source in service.volumes_from:
        if source.startswith("container:"):
            found.append(f"--volumes-from={source.removeprefix('container:')}")
        else:
            other, colon, mode = source.partition(":")
            found.append(f"--volumes-from={names.container(other)}{colon}{mode}")
    return found


def _mount_flag(mount: Mount, names: Names) -> str:
    options = [*mount.options, *(["ro"] if mount.read_only else [])]
    if mount.type == "tmpfs":
        # Docker's is empty and noexec, where Podman's starts as a copy of what it covers.
        options += ["notmpcopyup", *([] if {"exec", "noexec"} & set(options) else ["noexec"])]
        return f"--tmpfs={mount.target}:{','.join(options)}"
    source = mount.source
    if mount.type == "volume":
        source = source and names.volume(source)
        options.append("suid")  # Podman's volumes are nosuid, and Docker's are not
    if source and ":" not in source + mount.target:
        return f"--volume={':'.join(filter(None, (source, mount.target, ','.join(options))))}"
    return mount_flag(
        f"type={mount.type}",
        *([f"source={source}"] if source else []),
        f"target={mount.target}",
        *options,
    )


def mount_flag(*fields: str) -> str:
    return f"--mount={','.join(map(cli.csv_field, fields))}"


def check_sources(service: Service, host: Host) -> None:
    """Make the host folders that Docker would make, and refuse other sources that are missing."""
    sources = [(m.source, m.create_host_path) for m in service.mounts if m.type == "bind"]
    sources += [(secret.file, False) for secret in service.secrets if not is_copied(secret)]
    for source, create in [] if host.remote else sources:
        if source is None or os.access(source, os.F_OK):
            continue
        try:
            Path(source).mkdir(parents=True, exist_ok=True) if create else Path(source).stat()
        except OSError as error:
            raise ConfigError(
                f"Service {service.name!r} cannot mount {source}: {error.strerror}.",
                remedy="Create it, or correct the path.",
            ) from error


def is_copied(secret: Secret) -> bool:
    """As under Docker, a file is mounted with its own owner and mode, and content is copied in."""
    return secret.file is None


def secrets_archive(secrets: Iterable[Secret]) -> bytes:
    members = []
    for secret in secrets:
        member = entry(secret.target, 0o444 if secret.mode is None else secret.mode)
        member.uid, member.gid = secret.uid or 0, secret.gid or 0
        members.append((member, (secret.content or "").encode(errors="surrogateescape")))
    return archive(members)


def folder_archive(path: str) -> bytes:
    member = entry(path, 0o755)
    member.type = tarfile.DIRTYPE
    return archive([(member, b"")])


def entry(path: str, mode: int) -> tarfile.TarInfo:
    member = tarfile.TarInfo(path.strip("/"))
    member.mode, member.mtime = mode, int(time.time())
    return member


def archive(members: Iterable[tuple[tarfile.TarInfo, bytes]]) -> bytes:
    """For `podman cp - CONTAINER:/`, which makes the missing parents."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for member, data in members:
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return buffer.getvalue()
