"""What Apptainer cannot honour. A field that is not listed here is refused, by name."""

import dataclasses
import platform
from collections.abc import Collection, Iterator
from typing import Any

from ..._errors import UnsupportedError
from ..._model.linux import image_architecture
from ..._model.project import Attachment, Limits, Mount, Network, Project, Service, Volume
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
        "healthcheck",
        "hostname",
    }
)
# Some of their values are honoured; `_problems` names the others.
PARTLY_HONOURED = frozenset(
    {"platform", "network_mode", "networks", "extra_hosts", "mounts", "secrets", "limits", "gpus"}
)
# Nothing in a sample can tell whether these were applied.
WITHOUT_EFFECT = frozenset({"labels", "annotations", "stop_signal", "stop_grace_period"})

# Variables are set by Apptainer's built-in shell, which keeps these for itself.
_SHELL_VARIABLES = frozenset({"UID", "EUID", "GID", "PWD", "OPTIND", "IFS"})


def only_service(project: Project) -> Service:
    """The project's one service, if Apptainer can run it as it is written."""
    if len(project.services) > 1:
        raise UnsupportedError(
            f"Apptainer runs one service, and this sandbox has {len(project.services)}: "
            f"{', '.join(project.services)}.",
            remedy='Use the podman provider, or SlurmConfig(engine="podman").',
        )
    service = project.services[project.default]
    if problems := list(_problems(project, service)):
        raise UnsupportedError(
            f"Apptainer cannot honour these settings of service {service.name!r}:\n"
            + "\n".join(f"- {problem}" for problem in problems),
            remedy='Change them, or use the podman provider or SlurmConfig(engine="podman").',
        )
    return service


def can_set(variable: str) -> bool:
    return variable.isascii() and variable.isidentifier() and variable not in _SHELL_VARIABLES


def _problems(project: Project, service: Service) -> Iterator[str]:
    known = HONOURED | PARTLY_HONOURED | WITHOUT_EFFECT
    yield from _changed(service, Service(name=""), known)
    yield from (f"limits.{name}" for name in _changed(service.limits, Limits(), LIMIT_FLAGS))
    native = image_architecture(platform.machine())
    if image_architecture(service.platform or "") not in ("", native):
        yield f"platform: {service.platform} (this machine is {native})"
    for name in (*service.environment, *service.unset_environment):
        if not can_set(name):
            yield f"environment: a variable named {name!r}"
    yield from (f"gpus: driver {gpus.driver}" for gpus in service.gpus if gpus.driver != "nvidia")
    yield from _network_problems(project, service)
    for mount in service.mounts:
        for problem in _mount_problems(project, service, mount):
            yield f"volumes: {mount.target} ({problem})"
    for secret in service.secrets:
        if secret.uid or secret.gid:
            yield f"secrets or configs: the owner of {secret.name}"


def _network_problems(project: Project, service: Service) -> Iterator[str]:
    choices = 'choose network_mode: none or host, or ApptainerConfig(network="none")'
    if service.network_mode not in (None, "none", "host"):
        yield f"network_mode: {service.network_mode} ({choices})"
    if service.network_mode is None and not service.networks:
        yield f"networks: default (it has a route out; {choices})"
    for name, attachment in service.networks.items():
        # With no other service on it, an internal network is no network.
        network = project.networks.get(name, Network())
        if not network.internal:
            yield f"networks: {name} (it has a route out; {choices})"
        settings = _changed(network, Network(), ("internal", "labels"))
        for setting in (*settings, *_changed(attachment, Attachment(), ("aliases",))):
            yield f"networks: {setting} of {name}"
    for name, address in service.extra_hosts:
        if address == "host-gateway" and service.network_mode != "host":
            yield f"extra_hosts: {name}:host-gateway (use an OutsideEndpoint)"


def _mount_problems(project: Project, service: Service, mount: Mount) -> Iterator[str]:
    yield from (f"option {option}" for option in mount.options if option not in ("z", "Z"))
    if mount.type == "tmpfs":
        yield "tmpfs"
    elif mount.type == "bind":
        if "\n" in f"{mount.source}{mount.target}":
            yield "a line break in a path"
    else:
        # A volume that nothing shares is a folder in the sample's own file system.
        if mount.read_only:
            yield "a read-only volume"
        if mount.source is not None:
            yield from _changed(project.volumes.get(mount.source, Volume()), Volume(), ("labels",))
            if sum(other.source == mount.source for other in service.mounts) > 1:
                yield "one volume in two places"


def _changed(given: Any, unset: object, known: Collection[str]) -> Iterator[str]:
    for name in (field.name for field in dataclasses.fields(given)):
        if name not in known and getattr(given, name) != getattr(unset, name, None):
            yield name
