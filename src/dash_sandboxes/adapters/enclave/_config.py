"""From ms-enclave's Docker config, whose values are spelled as for docker-py, to a project."""

import dataclasses
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ms_enclave.sandbox.model import DockerSandboxConfig

from ..._errors import ConfigError
from ..._loading.resolve import Resolved, resolve
from ..._model.configs import PodmanConfig
from ..._model.project import Attachment, Mount, Network, Port, Volume


def resolve_config(config: DockerSandboxConfig) -> Resolved:
    network: Any = (config.network or "bridge") if config.network_enabled else "none"
    built_in = network in ("none", "bridge", "host")
    resolved = resolve(
        PodmanConfig(
            image=config.image,
            working_dir=config.working_dir,
            env=config.env_vars,
            memory=config.memory_limit if int(config.memory_limit.rstrip("kmgKMG")) else None,
            cpus=config.cpu_limit,
            network=network if built_in else None,
        ),
        PodmanConfig,
    )
    mounts = tuple(_mount(source, how) for source, how in config.volumes.items())
    project = resolved.project.with_default_service(
        # ms-enclave runs the image's own command, and keeps a shell or REPL alive with a terminal.
        idle=False,
        tty=True,
        stdin_open=True,
        entrypoint=_words(config.entrypoint),
        command=_words(config.command) or None,
        mounts=mounts,
        ports=tuple(_port(inside, outside) for inside, outside in config.ports.items()),
        extra_hosts=tuple(config.extra_hosts.items()),
        platform=config.platform,
        privileged=config.privileged,
    )
    named = [mount.source for mount in mounts if mount.type == "volume" and mount.source]
    project = dataclasses.replace(project, volumes={name: Volume(external=name) for name in named})
    if not built_in:
        project = project.with_default_service(network_mode=None, networks={network: Attachment()})
        project = dataclasses.replace(project, networks={network: Network(external=network)})
    return Resolved(resolved.config, project)


def _words(command: str | list[str] | None) -> tuple[str, ...] | None:
    if command is None:
        return None
    return tuple(shlex.split(command) if isinstance(command, str) else command)


def _mount(source: str, how: Mapping[str, str]) -> Mount:
    if "bind" not in how:
        raise ConfigError(
            f"The volume {source!r} has no target.",
            remedy="Write it like {'/data': {'bind': '/sandbox/data', 'mode': 'ro'}}.",
        )
    modes = how.get("mode", "rw").split(",")
    is_path = "/" in source or source.startswith(".")
    return Mount(
        type="bind" if is_path else "volume",
        source=str(Path(source).absolute()) if is_path else source,
        target=how["bind"],
        read_only="ro" in modes,
        create_host_path=is_path,
        options=tuple(mode for mode in modes if mode not in ("", "ro", "rw")),
    )


def _port(inside: str, outside: int | str | tuple[str, int]) -> Port:
    target, _, protocol = inside.partition("/")
    if not target.isdecimal():
        raise ConfigError(f"{inside!r} is not a port.", remedy="Write it like {'80/tcp': 8080}.")
    host_ip, published = outside if isinstance(outside, tuple) else (None, outside)
    return Port(
        target=int(target),
        published=str(published) if published else None,
        host_ip=host_ip,
        protocol=protocol or "tcp",
    )
