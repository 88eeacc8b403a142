"""From whatever a user may give as a config to one `Project`. Starts nothing."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import pydantic

from .._errors import ConfigError
from .._model import endpoints
from .._model.configs import ContainerConfig, PodmanConfig
from .._model.images import Snapshot
from .._model.project import Build, Healthcheck, Project, Service
from .._model.units import parse_size
from .allowing import with_allow_list
from .file_names import config_in, is_dockerfile

DEFAULT_IMAGE = "python:3.12-bookworm"  # as for Inspect's Docker provider
_HOST_PATH = re.compile(r"(/|\.\.?/|~/|\.\.?$)")

Source = None | str | os.PathLike[str] | ContainerConfig | Mapping[str, object] | Snapshot


class Resolved(NamedTuple):
    config: ContainerConfig
    project: Project


def resolve(
    source: Source | Resolved,
    config_type: type[ContainerConfig] = PodmanConfig,
    metadata: Mapping[str, object] | None = None,
) -> Resolved:
    if isinstance(source, Resolved):
        return source
    if isinstance(source, Mapping):
        from . import compose

        project = compose.load_mapping(source, base=Path.cwd())
        return Resolved(config_type(), with_allow_list(project, config_type()))
    config = as_config(source, config_type)
    project = _from_file(config, config.file, metadata) if config.file else _bare_image(config)
    return Resolved(config, with_overrides(project, config))


def differs_by_sample(config: ContainerConfig) -> bool:
    if not config.file or is_dockerfile(config.file):
        return False
    from . import compose

    return compose.needs_metadata(_existing(config.file))


def images_differ_by_sample(config: ContainerConfig) -> bool:
    from . import compose

    if not (config.file and differs_by_sample(config)):
        return False
    # `resolve_before_samples` gives nothing for such a config.
    return bool(config.image) or compose.metadata_decides_images(_existing(config.file))


def resolve_before_samples(source: Source, config_type: type[ContainerConfig]) -> Resolved | None:
    """What can be prepared for all samples. Where their metadata matters, that is only images."""
    config = config_type() if isinstance(source, Mapping) else as_config(source, config_type)
    if not ((file := config.file) and differs_by_sample(config)):
        return resolve(source, config_type)
    from . import compose

    with_allow_list(Project(services={}), config)  # for its errors
    services = {
        name: Service(
            name=name,
            image=each.image,
            build=each.build,
            pull_policy=each.pull_policy,
            platform=each.platform,
            depends_on=each.depends_on,  # the order of the builds
            idle=True,
            network_mode="none",
        )
        for name, each in compose.images_of_every_sample(_existing(file)).items()
    }
    if config.image or not services:  # that image replaces one of them
        return None
    return Resolved(config, Project(services=services, default=next(iter(services))))


def resolve_images(target: str, config_type: type[ContainerConfig]) -> Resolved:
    """For a target that comes with no sample. A folder stands for the config in it."""
    found = config_in(Path(target)) if _is(Path.is_dir, target) else None
    config = as_config(found or target, config_type)
    if images_differ_by_sample(config):
        raise ConfigError(
            f"The images of {config.file} depend on each sample's metadata.",
            remedy="Give its task with --task instead.",
        )
    return resolve_before_samples(config, config_type) or resolve(config, config_type)


def as_config(source: object, config_type: type[ContainerConfig]) -> ContainerConfig:
    if isinstance(source, config_type):
        return source
    if source is None:
        return config_type()
    if isinstance(source, Snapshot):
        return config_type(image=source.image)
    if isinstance(source, ContainerConfig):
        return _converted(source, config_type)
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"A {type(source).__name__} is not a config for the {config_type.provider} sandbox.",
            remedy=f"Give an image, a compose file, a Dockerfile or a {config_type.__name__}.",
        )
    text = os.fspath(source)
    if not text.strip() or "\0" in text:
        raise ConfigError(f"{text!r} is neither an image nor a file.", remedy="Name one, or None.")
    name = Path(text).name
    if name.endswith(".sif") or (config_type.takes_image_paths and _is(Path.is_dir, text)):
        return config_type(image=text)
    named_like_file = name.endswith((".yaml", ".yml")) or is_dockerfile(name)
    is_path = isinstance(source, os.PathLike) or _HOST_PATH.match(text)
    if named_like_file or is_path or _is(Path.is_file, text):
        return config_type(file=text)
    return config_type(image=text)


def with_overrides(project: Project, config: ContainerConfig) -> Project:
    """The project, with the fields that `config` gives put on its default service."""
    service = project.services[project.default]
    if config.image:
        image = _image(config, config.image)
        service = replace(service, image=image, build=None, pull_policy="missing")
    if config.network:
        service = replace(service, network_mode=config.network, networks={})
    if config.memory:
        service = replace(service, limits=replace(service.limits, memory=parse_size(config.memory)))
    if config.disk:
        service = replace(service, limits=replace(service.limits, disk=parse_size(config.disk)))
    if config.cpus:
        limits = replace(service.limits, cpus=config.cpus, cpu_period=None, cpu_quota=None)
        service = replace(service, limits=limits)
    service = replace(
        service,
        environment={**service.environment, **config.env},
        unset_environment=tuple(n for n in service.unset_environment if n not in config.env),
        user=config.user or service.user,
        working_dir=config.working_dir or service.working_dir,
    )
    service = endpoints.offer(config.endpoints, service, project)
    services = {**project.services, project.default: service}
    used = {name for each in services.values() for name in each.networks}
    networks = {name: network for name, network in project.networks.items() if name in used}
    return with_allow_list(replace(project, services=services, networks=networks), config)


def _is(kind: Callable[[Path], bool], text: str) -> bool:
    try:
        return kind(Path(text).expanduser())
    except (OSError, RuntimeError):  # too long for a path, or an unknown ~user
        return False


def _converted(source: ContainerConfig, config_type: type[ContainerConfig]) -> ContainerConfig:
    try:
        return config_type.model_validate(source.model_dump(exclude_defaults=True))
    except pydantic.ValidationError as error:
        raise ConfigError(
            f"This {type(source).__name__} does not fit the {config_type.provider} sandbox: "
            + error.errors()[0]["msg"].removeprefix("Value error, "),
            remedy=f"Write a {config_type.__name__}.",
        ) from None


def _image(config: ContainerConfig, image: str) -> str:
    """Apptainer also runs images that are host files or folders."""
    is_path = image.endswith(".sif") or _HOST_PATH.match(image)
    if is_path and not config.takes_image_paths:
        raise ConfigError(
            f"{image} is a path, and {config.provider} runs images by name.",
            remedy="Name an image, give a Dockerfile as `file`, or use Apptainer.",
        )
    if config.takes_image_paths and "://" not in image and (is_path or _is(Path.is_dir, image)):
        return str(Path(image).expanduser().absolute())
    return image


def _existing(file: str) -> Path:
    path = Path(file).expanduser().absolute()
    if _is(Path.is_dir, file):
        raise ConfigError(
            f"{path} is a folder.", remedy="Name the compose file or Dockerfile inside it."
        )
    if not _is(Path.exists, file):
        raise ConfigError(
            f"The sandbox config {path} does not exist.",
            remedy="Check its name. A relative path starts at the current folder; "
            "for one beside your code, write Path(__file__).parent / NAME.",
        )
    return path


def _alone(service: Service, config: ContainerConfig) -> Project:
    """One service that stays up. As under Inspect's Docker provider, it has no network unasked."""
    mode = "none" if config.allow_hosts is None else "bridge"
    return Project(services={"default": replace(service, idle=True, init=True, network_mode=mode)})


def _bare_image(config: ContainerConfig) -> Project:
    # An image that the config names is put on by `with_overrides`.
    image = config.image or _image(config, os.environ.get("DASH_SANDBOXES_IMAGE") or DEFAULT_IMAGE)
    service = Service(name="default", image=image, entrypoint=(), fallback_working_dir="/workspace")
    # The image's health check is for its command, which is not run.
    return _alone(replace(service, healthcheck=Healthcheck(test=("NONE",))), config)


def _from_file(
    config: ContainerConfig, file: str, metadata: Mapping[str, object] | None
) -> Project:
    path = _existing(file)
    if is_dockerfile(path):
        build = Build(context=str(path.parent), dockerfile=str(path))
        return _alone(Service(name="default", build=build, stop_grace_period=1), config)
    from . import compose

    return compose.load_file(path, metadata=metadata)
