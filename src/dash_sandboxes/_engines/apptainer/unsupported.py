"""What Apptainer cannot honour. A field that is not listed here is refused, by name."""

import dataclasses
import platform
from collections.abc import Collection, Iterator
from typing import Any

from ..._model.linux import image_architecture
from ..._model.project import Limits, Mount, Project, Service, Volume
from ..._model.reach import reach_of
from ..refusals import network_problems, refuse
from .commands import LIMIT_FLAGS

HONOURED = frozenset(
    {
        "name",
        "image",
        "build",
        "pull_policy",
        "entrypoint",
        "command",
        "idle",
        "init",
        "environment",
        "unset_environment",
        "working_dir",
        "fallback_working_dir",
        "user",
        "stdin_open",
        "depends_on",
        "restart",
        "healthcheck",
        "hostname",
        "ports",
        "shm_size",
    }
)
# Some of their values are honoured; `_problems` names the others.
PARTLY_HONOURED = frozenset(
    {"platform", "runtime", "limits", "gpus"}
    | {"network_mode", "networks", "extra_hosts", "mounts", "secrets"}
)
# Nothing in a sample can tell whether these were applied.
WITHOUT_EFFECT = frozenset({"labels", "annotations", "stop_signal", "stop_grace_period"})

_MOUNT_OPTIONS = {
    "bind": ("z", "Z"),
    "volume": ("z", "Z", "nocopy"),
    "tmpfs": ("size", "mode", "uid", "gid", "nr_inodes", "exec", "noexec", "nosuid", "nodev"),
}
# Variables are set by Apptainer's built-in shell, which keeps these for itself.
_SHELL_VARIABLES = frozenset({"UID", "EUID", "GID", "PWD", "OPTIND", "IFS"})


def require_support(project: Project) -> None:
    """It judges the project alone, and not this host's tools or devices."""
    remedy = 'Change them, or use the podman provider or SlurmConfig(engine="podman").'
    refuse("Apptainer", project, _problems, remedy)


def can_set(variable: str) -> bool:
    return variable.isascii() and variable.isidentifier() and variable not in _SHELL_VARIABLES


def _problems(project: Project, service: Service) -> Iterator[str]:
    known = HONOURED | PARTLY_HONOURED | WITHOUT_EFFECT
    yield from _changed(service, Service(name=""), known)
    limits = _changed(service.limits, Limits(), {*LIMIT_FLAGS, "disk"})
    yield from (f"limits.{name}" for name in limits)
    native = image_architecture(platform.machine())
    if image_architecture(service.platform or "") not in ("", native):
        yield f"platform: {service.platform} (this machine is {native})"
    if service.runtime not in (None, "runc"):  # which is how a file asks for an ordinary container
        yield f"runtime: {service.runtime}"
    for name in (*service.environment, *service.unset_environment):
        if not can_set(name):
            yield f"environment: a variable named {name!r}"
    yield from (f"gpus: driver {gpus.driver}" for gpus in service.gpus if gpus.driver != "nvidia")
    yield from network_problems(project, service)
    for name, address in service.extra_hosts:
        if address == "host-gateway" and reach_of(project, service) in ("none", "online"):
            yield f"extra_hosts: {name}:host-gateway (use an OutsideEndpoint)"
    for mount in service.mounts:
        for problem in _mount_problems(project, mount):
            yield f"volumes: {mount.target} ({problem})"
    for secret in service.secrets:
        if secret.uid or secret.gid:
            yield f"secrets or configs: the owner of {secret.name}"


def _mount_problems(project: Project, mount: Mount) -> Iterator[str]:
    for option in mount.options:
        if option.partition("=")[0] not in _MOUNT_OPTIONS[mount.type]:
            yield f"option {option}"
    if "\n" in f"{mount.source}{mount.target}":
        yield "a line break in a path"
    if mount.type == "volume" and mount.source is not None:
        volume = project.volumes.get(mount.source, Volume())
        named = ("external", "is_made_if_missing") if volume.is_made_if_missing else ()
        yield from _changed(volume, Volume(), ("labels", *named))


def _changed(given: Any, unset: object, known: Collection[str]) -> Iterator[str]:
    for name in (field.name for field in dataclasses.fields(given)):
        if name not in known and getattr(given, name) != getattr(unset, name, None):
            yield name
