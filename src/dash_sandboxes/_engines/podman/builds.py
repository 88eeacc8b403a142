"""Builds a service's image once a process."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import tempfile
from dataclasses import asdict
from pathlib import Path

from ..._errors import ConfigError, EngineError, ImageError, UnsupportedError
from ..._model.project import Build, Service
from ..._runtime import reaper
from ..._runtime.once import Once
from ..._runtime.redact import hider
from .. import Progress
from . import dockerfile, image_names, images, limits, settings, variables
from .client import commands as cli
from .client import in_flight
from .host import Host
from .images import Image, Images
from .privileges import DOCKER_CAPABILITIES, runtime_flags

_IMAGE_CONTEXT = "docker-image://"


class Builds:
    def __init__(self, host: Host, store: Images) -> None:
        self._host = host
        self._images = store
        self._built: Once[Image] = Once()

    async def get(
        self,
        service: Service,
        *,
        force: bool,
        runtime: str | None,
        progress: Progress,
    ) -> Image:
        build = service.build
        assert build
        source = _dockerfile_path(build)
        key = (service.image, _digest(service), _modified(source))
        if force:
            self._built.results.pop(key, None)

        async def work() -> Image:
            progress(f"Building the image of service {service.name!r}")
            job = _Job(self._host, self._images, service, build, progress)
            try:
                folder = Path(tempfile.mkdtemp(dir=reaper.temp_dir()))
                try:
                    return await job.run(folder, force=force, runtime=runtime)
                finally:
                    shutil.rmtree(folder, ignore_errors=True)
            except OSError as error:
                raise EngineError(f"Cannot build service {service.name!r}: {error}") from error

        return await self._built.get(key, work)

    def forget(self, image_id: str) -> None:
        self._built.results = {k: v for k, v in self._built.results.items() if v.id != image_id}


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


class _Job:
    def __init__(
        self,
        host: Host,
        store: Images,
        service: Service,
        build: Build,
        progress: Progress,
    ) -> None:
        self._host, self._images, self._progress = host, store, progress
        self._service, self._build = service, build

    async def run(self, folder: Path, *, force: bool, runtime: str | None) -> Image:
        build, service = self._build, self._service
        name = service.image or f"dash-sandboxes-build:{_digest(service)}"
        tags = [image_names.spellings(tag)[0] for tag in (name, *build.tags)]
        arguments = variables.for_build(build.args)
        flags = [
            # The OCI format drops SHELL and HEALTHCHECK.
            "--format=docker",
            "--layers",
            f"--iidfile={folder / 'id'}",
            *(["--no-cache"] if force or build.no_cache else []),
            *(f"--tag={tag}" for tag in tags),
            *arguments.flags,
            *limits.ulimit_flags({}, self._host),
            *self._option_flags(),
            *self._secret_flags(folder),
            *await self._context_flags(),
            *await self._dockerfile_flags(folder),
        ]
        job = in_flight.LongCommand(cli.output)
        result = await cli.follow(
            job,
            *runtime_flags(runtime, self._host),
            "build",
            *job.build_flags,
            *flags,
            build.context,
            on_line=self._progress,
            env={**arguments.env, **settings.environment(self._host, DOCKER_CAPABILITIES)},
            hide=hider(build.args),
        )
        image = await images.find((folder / "id").read_text().strip()) if result.ok else None
        if image is None:
            raise ImageError(
                f"The build of service {service.name!r} failed. The end of its log:\n"
                f"{result.stderr}",
                remedy=f"Correct {_dockerfile_path(build) or 'its Dockerfile'} and run again. "
                f"If Podman itself is what failed: {cli.DOCTOR}",
            )
        for tag in tags:
            self._images.forget(tag)
        return image

    def _option_flags(self) -> list[str]:
        build = self._build
        options = {
            "target": build.target and build.target.lower(),
            "platform": self._service.platform,
            "network": None if build.network == "default" else build.network,
            "shm-size": build.shm_size,
        }
        return [
            *(f"--{name}={value}" for name, value in options.items() if value),
            *(f"--label={key}={value}" for key, value in build.labels.items()),
            *(f"--add-host={name}:{address}" for name, address in build.extra_hosts),
        ]

    def _secret_flags(self, folder: Path) -> list[str]:
        if self._build.secrets and self._host.remote and self._host.version < (5,):
            raise UnsupportedError(
                f"A remote Podman {self._host.version_text} puts `build.secrets` in the context, "
                "where `COPY .` would take them into the image.",
                remedy="Install Podman 5 or later, or build on the server.",
            )
        flags = []
        for number, secret in enumerate(self._build.secrets):
            copy = folder / f"secret-{number}"
            content = secret.content or ""
            copy.write_bytes(Path(secret.file).read_bytes() if secret.file else content.encode())
            flags.append(f"--secret=id={secret.target or secret.name},src={copy}")
        return flags

    async def _context_flags(self) -> list[str]:
        flags = []
        for name, source in self._build.additional_contexts.items():
            if source.startswith(_IMAGE_CONTEXT):
                source = _IMAGE_CONTEXT + await self._base(source.removeprefix(_IMAGE_CONTEXT))
            flags.append(f"--build-context={name}={source}")
        return flags

    async def _base(self, reference: str, platform: str | None = None) -> str:
        policy = "always" if self._build.pull else "missing"
        platform = platform or self._service.platform
        return (await self._images.get(reference, platform, policy, self._progress)).id

    async def _dockerfile_flags(self, folder: Path) -> list[str]:
        build, source = self._build, _dockerfile_path(self._build)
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
            lower_heredocs=self._host.version < (5,),
        )
        # A remote client would add our copy to the context, where `COPY .` would find it. The
        # images are there by now, so the server's own search for them ends in its store.
        file = source if self._host.remote and not rewritten.lowered else None
        if file is None:
            file = folder / "Dockerfile"
            file.write_text(rewritten.text, "utf-8", "surrogateescape")
        flags = [f"--file={file}", "--pull-never"]
        ignored = source and source.with_name(f"{source.name}.dockerignore")
        if ignored and ignored.exists():
            flags.append(f"--ignorefile={ignored}")
        if rewritten.files:
            if self._host.remote:
                raise UnsupportedError(
                    f"Podman {self._host.version_text} cannot COPY a heredoc on a remote server.",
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
        native = f"linux/{self._host.architecture}"
        arguments = {}
        for side, platform in (("BUILD", native), ("TARGET", self._service.platform or native)):
            arguments[f"{side}PLATFORM"] = platform
            for part, value in zip(("OS", "ARCH", "VARIANT"), platform.split("/"), strict=False):
                arguments[side + part] = value
        return arguments
