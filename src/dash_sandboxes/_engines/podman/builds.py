"""Builds a service's image."""

import hashlib
import json
import re
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from ..._errors import ConfigError, EngineError, ImageError, UnsupportedError, host_errors
from ..._model.engine import Progress
from ..._model.linux import DOCKER_CAPABILITIES
from ..._model.project import Build, Service
from ..._runtime import reaper
from . import dockerfile, image_names, limits, settings, variables
from .client import DOCTOR, Podman, failure_or_raise
from .host import Host
from .images import PodmanImage, find
from .privileges import runtime_flags

_IMAGE_CONTEXT = "docker-image://"


def key_of(service: Service) -> Hashable:
    """It changes when the image would have to be built again."""
    assert service.build
    return service.image, _digest(service), _modified(_dockerfile_path(service.build))


def tags_of(service: Service) -> list[str]:
    """The full names that a build gives its image."""
    assert service.build
    name = service.image or f"dash-sandboxes-build:{_digest(service)}"
    return [image_names.spellings(tag)[0] for tag in (name, *service.build.tags)]


def _digest(service: Service) -> str:
    assert service.build
    described = json.dumps([asdict(service.build), service.platform], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


def _is_url(context: str) -> bool:
    return bool(re.match(r"[a-z][a-z0-9+.-]*://|git@", context))


def _dockerfile_path(build: Build) -> Path | None:
    if build.dockerfile_inline is not None or _is_url(build.context):
        return None
    path = Path(build.context, build.dockerfile or "Dockerfile")
    other = Path(build.context, "Containerfile")
    return other if not build.dockerfile and not path.exists() and other.exists() else path


def _modified(path: Path | None) -> int:
    try:
        return path.stat().st_mtime_ns if path else 0
    except OSError as error:
        raise ConfigError(
            f"Cannot read {path}: {error.strerror}.",
            remedy="Check `build.context` and `build.dockerfile`.",
        ) from error


@dataclass
class BuildJob:
    host: Host
    # Finds or pulls an image, by its name, platform and pull policy.
    get_image: Callable[[str, str | None, str], Awaitable[PodmanImage]]
    service: Service
    build: Build
    log: Progress

    async def run(self, *, force: bool, runtime: str | None) -> PodmanImage:
        with (
            host_errors(f"build service {self.service.name!r}"),
            TemporaryDirectory(dir=reaper.temp_dir(), ignore_cleanup_errors=True) as folder,
        ):
            return await self._run_in(Path(folder), force=force, runtime=runtime)

    async def _run_in(self, folder: Path, *, force: bool, runtime: str | None) -> PodmanImage:
        build, service = self.build, self.service
        arguments = variables.for_build(build.args)
        flags = [
            # The OCI format drops SHELL and HEALTHCHECK.
            "--format=docker",
            "--layers",
            f"--iidfile={folder / 'id'}",
            *(["--no-cache"] if force or build.no_cache else []),
            *(f"--tag={tag}" for tag in tags_of(service)),
            *arguments.flags,
            *limits.ulimit_flags({}, self.host),
            *self._option_flags(),
            *self._secret_flags(folder),
            *await self._context_flags(),
            *await self._dockerfile_flags(folder),
        ]
        podman = Podman(
            flags=runtime_flags(runtime, self.host),
            env={**arguments.env, **settings.environment(self.host, DOCKER_CAPABILITIES)},
        )
        try:
            await podman.build(build.context, flags, self.log)
        except EngineError as error:
            raise ImageError(
                f"The build of service {service.name!r} failed. The end of its log:\n"
                f"{failure_or_raise(error).output}",
                remedy=f"Correct {_dockerfile_path(build) or 'its Dockerfile'} and run again. "
                f"If Podman itself is what failed: {DOCTOR}",
            ) from error
        if not (image := await find((folder / "id").read_text().strip())):
            raise ImageError(
                f"The image of service {service.name!r} was removed as soon as it was built.",
                remedy="Run again.",
            )
        return image

    def _option_flags(self) -> list[str]:
        build = self.build
        options = {
            "target": build.target and build.target.lower(),
            "platform": self.service.platform,
            "network": None if build.network == "default" else build.network,
            "shm-size": build.shm_size,
        }
        return [
            *(f"--{name}={value}" for name, value in options.items() if value),
            *(f"--label={key}={value}" for key, value in build.labels.items()),
            *(f"--add-host={name}:{address}" for name, address in build.extra_hosts),
        ]

    def _secret_flags(self, folder: Path) -> list[str]:
        if self.build.secrets and self.host.remote and self.host.version < (5,):
            raise UnsupportedError(
                f"A remote Podman {self.host.version_text} puts `build.secrets` in the context, "
                "where `COPY .` would take them into the image.",
                remedy="Install Podman 5 or later, or build on the server.",
            )
        flags = []
        for number, secret in enumerate(self.build.secrets):
            copy = folder / f"secret-{number}"
            content = secret.content or ""
            copy.write_bytes(Path(secret.file).read_bytes() if secret.file else content.encode())
            flags.append(f"--secret=id={secret.target or secret.name},src={copy}")
        return flags

    async def _context_flags(self) -> list[str]:
        flags = []
        for name, source in self.build.additional_contexts.items():
            if source.startswith(_IMAGE_CONTEXT):
                source = _IMAGE_CONTEXT + await self._base(source.removeprefix(_IMAGE_CONTEXT))
            flags.append(f"--build-context={name}={source}")
        return flags

    async def _base(self, reference: str, platform: str | None = None) -> str:
        policy = "always" if self.build.pull else "missing"
        platform = platform or self.service.platform
        return (await self.get_image(reference, platform, policy)).id

    async def _dockerfile_flags(self, folder: Path) -> list[str]:
        build, source = self.build, _dockerfile_path(self.build)
        text = source.read_text("utf-8", "surrogateescape") if source else build.dockerfile_inline
        if text is None:  # it is in a remote context, where we cannot read it
            named = [f"--file={build.dockerfile}"] if build.dockerfile else []
            return [*named, *(["--pull-always"] if build.pull else [])]
        rewritten = await dockerfile.rewrite(
            text,
            arguments=build.args,
            platforms=self._platform_arguments(),
            target=build.target,
            contexts=frozenset(build.additional_contexts),
            resolve=self._base,
            # Upstream added them in 4.8, but Ubuntu's 4.9 was built without.
            lower_heredocs=self.host.version < (5,),
        )
        # A remote client would add our copy to the context, where `COPY .` would find it. The
        # images are there by now, so the server's own search for them ends in its store.
        file = source if self.host.remote and not rewritten.lowered else None
        if file is None:
            file = folder / "Dockerfile"
            file.write_text(rewritten.text, "utf-8", "surrogateescape")
        flags = [f"--file={file}", "--pull-never"]
        ignored = source and source.with_name(f"{source.name}.dockerignore")
        if ignored and ignored.exists():
            flags.append(f"--ignorefile={ignored}")
        if rewritten.files:
            if self.host.remote:
                raise UnsupportedError(
                    f"Podman {self.host.version_text} cannot COPY a heredoc on a remote server.",
                    remedy="Install Podman 5 or later there.",
                )
            for path, content in rewritten.files.items():
                heredoc = folder / "heredocs" / path
                heredoc.parent.mkdir(parents=True)
                heredoc.write_text(content, "utf-8", "surrogateescape")
                heredoc.chmod(0o644)
            flags.append(f"--build-context={dockerfile.HEREDOC_CONTEXT}={folder / 'heredocs'}")
        return flags

    def _platform_arguments(self) -> dict[str, str]:
        native = f"linux/{self.host.architecture}"
        arguments = {}
        for side, platform in (("BUILD", native), ("TARGET", self.service.platform or native)):
            arguments[f"{side}PLATFORM"] = platform
            for part, value in zip(("OS", "ARCH", "VARIANT"), platform.split("/"), strict=False):
                arguments[side + part] = value
        return arguments
