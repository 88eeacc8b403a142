"""Builds a service's image."""

import asyncio
import hashlib
import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from pathlib import Path

from ..._errors import EngineError, ImageError, UnsupportedError, host_errors
from ..._loading.dockerfiles.judging import UNREAD, Verdict, judge, require_a_name, review
from ..._loading.dockerfiles.reading import config_errors, dockerfile_of, dockerfile_path
from ..._loading.dockerfiles.stages import IMAGE_CONTEXT, Plan, plan_of
from ..._loading.dockerfiles.steps import Base, Reference
from ..._loading.nodes import Fault, Node, Report
from ..._model import image_names
from ..._model.engine import Progress
from ..._model.linux import DOCKER_CAPABILITIES, image_architecture
from ..._model.project import Build, Service
from ..._runtime.logs import not_enforced, warn_once
from ..._runtime.redact import hiding, redact
from ..._runtime.scratch import folder_for_images
from ..._runtime.tasks import shielded
from .. import building
from . import dockerfile, limits, quoting, settings, variables
from .build_bases import base_of
from .client import DOCTOR, Podman, failure_or_raise
from .client.failures import step_in
from .host import Host
from .images import PodmanImage, find
from .privileges import runtime_flags

_USUAL_VARIANTS = {
    "linux/amd64/v1": "linux/amd64",
    "linux/arm64/v8": "linux/arm64",
    "linux/arm": "linux/arm/v7",
}


def tags_of(service: Service) -> list[str]:
    """The full names that a build gives its image."""
    assert service.build
    name = service.image or f"dash-sandboxes-build:{_digest(service)}"
    return [image_names.spellings(tag)[0] for tag in (name, *service.build.tags)]


def require_buildable(service: Service, host: Host) -> None:
    """Raises for whatever can be refused with no image and no process. It blocks."""
    build = service.build
    assert build
    if build.secrets and host.remote and host.version < (5,):
        raise UnsupportedError(
            f"A remote Podman {host.version_text} sends `build.secrets` as part of the context.",
            remedy="Install Podman 5 or later, or build on the server.",
        )
    with config_errors(build):
        text, file = dockerfile_of(build)
        if text is None:
            not_enforced(f"Service {service.name!r}: {' '.join(UNREAD)}")
        else:
            _require(review(text, file, build, _platform_arguments(service, host)), host)


def _require(verdict: Verdict, host: Host) -> None:
    if verdict.report.faults:
        raise verdict.report.as_error()
    for warning in verdict.report.warnings:
        warn_once(f"{warning} {warning.remedy}")
    for need in verdict.needs:
        if need.is_certain and host.version < need.version:
            raise _too_old(need.fault, host)


def _too_old(fault: Fault, host: Host) -> UnsupportedError:
    return UnsupportedError(f"{fault} This is Podman {host.version_text}.", remedy=fault.remedy)


def _in_dockers_spelling(platform: str, host: Host) -> str:
    architecture = image_architecture(platform) or host.architecture
    spelled = "/".join(["linux", architecture, *platform.split("/")[2:]])
    return _USUAL_VARIANTS.get(spelled, spelled)


def _platform_arguments(service: Service, host: Host) -> dict[str, str]:
    arguments = {}
    for side, written in (("BUILD", ""), ("TARGET", service.platform or "")):
        platform = arguments[f"{side}PLATFORM"] = _in_dockers_spelling(written, host)
        for part, value in zip(("OS", "ARCH", "VARIANT"), [*platform.split("/"), ""], strict=False):
            arguments[side + part] = value
    return arguments


def _digest(service: Service) -> str:
    assert service.build
    described = json.dumps([asdict(service.build), service.platform], sort_keys=True)
    return hashlib.sha256(described.encode()).hexdigest()[:16]


@dataclass
class BuildJob:
    host: Host
    # Finds or pulls an image, by its name, platform and pull policy.
    get_image: Callable[[str, str | None, str], Awaitable[PodmanImage]]
    service: Service
    build: Build
    log: Progress

    async def run(self, *, force: bool, runtime: str | None) -> PodmanImage:
        await asyncio.to_thread(require_buildable, self.service, self.host)
        with host_errors(f"build service {self.service.name!r}"):
            async with folder_for_images() as folder:
                try:
                    await self._build_in(folder, force=force, runtime=runtime)
                except Fault as fault:
                    raise Report(faults=[fault]).as_error() from None
                image = await find((folder / "id").read_text().strip())
        if not image:
            raise ImageError(
                f"The image of service {self.service.name!r} was removed as soon as it was built.",
                remedy="Run again.",
            )
        return image

    async def _build_in(self, folder: Path, *, force: bool, runtime: str | None) -> None:
        build = self.build
        flags = [
            # The OCI format drops SHELL and HEALTHCHECK.
            "--format=docker",
            "--layers",
            f"--iidfile={folder / 'id'}",
            *(["--no-cache"] if force or build.no_cache else []),
            *(f"--tag={tag}" for tag in tags_of(self.service)),
            *limits.ulimit_flags({}, self.host),
            *self._option_flags(),
            *self._secret_flags(folder),
        ]
        text, file = dockerfile_of(build)
        if text is None:
            as_it_is = dockerfile.Rewritten(arguments=dict(build.args))
            flags += await self._unread_flags()
            return await self._call_podman(build.context, flags, as_it_is, runtime)
        plan, bases = await self._plan(text, file, folder)
        rewritten = await shielded(asyncio.to_thread(self._write, plan, bases, file, folder))
        flags += [f"--file={folder / 'Dockerfile'}", "--pull-never"]
        flags += [
            f"--build-context={name}={url}" for name, url in rewritten.remote_contexts.items()
        ]
        derived = [item for item in plan.expander.derived if item[0] in build.args]
        private = [*build.args.items(), *derived]
        with hiding((name, form) for name, value in private for form in quoting.spellings(value)):
            await self._call_podman(str(folder / "context"), flags, rewritten, runtime)

    async def _plan(
        self, text: str, file: Node, folder: Path
    ) -> tuple[Plan, dict[Reference, Base]]:
        bases: dict[Reference, Base] = {}
        platforms = _platform_arguments(self.service, self.host)
        # An image's triggers may name further images.
        while True:
            plan = await asyncio.to_thread(plan_of, text, file, self.build, platforms, bases)
            if plan.images.keys() <= bases.keys():
                return plan, bases
            starts = {stage.base for stage in plan.stages}
            for reference, at in plan.images.items():
                if reference not in bases:
                    require_a_name(reference, at)
                    image = await self._image(reference.name, reference.platform)
                    is_base = reference in starts
                    base = await base_of(image, self.host, at, folder) if is_base else None
                    bases[reference] = base or Base(image=image)
                    if bases[reference].triggers:
                        building.reads_whole_context(self.service)

    def _write(
        self, plan: Plan, bases: dict[Reference, Base], file: Node, folder: Path
    ) -> dockerfile.Rewritten:
        _require(judge(plan, file, self.build), self.host)
        rewritten = dockerfile.rewrite(plan, bases, self.build, self.host)
        (folder / "Dockerfile").write_text(rewritten.text(), "utf-8", "surrogateescape")
        rewritten.context.write(folder / "context")
        return rewritten

    async def _call_podman(
        self, context: str, flags: list[str], rewritten: dockerfile.Rewritten, runtime: str | None
    ) -> None:
        arguments = variables.for_build(rewritten.arguments)
        podman = Podman(
            flags=runtime_flags(runtime, self.host),
            env={**arguments.env, **settings.environment(self.host, DOCKER_CAPABILITIES)},
        )
        ahead = list(rewritten.lines)
        reached: list[dockerfile.Line] = []

        def log(said: str) -> None:
            if step := step_in(said):
                found = (n for n, line in enumerate(ahead) if redact(line.text) == step[1])
                count = next(found, -1) + 1
                reached[:] = ahead[:count]
                del ahead[:count]
            self.log(said)

        try:
            await podman.build(context, [*flags, *arguments.flags], log)
        except EngineError as error:
            output, line = failure_or_raise(error).output, reached[-1] if reached else None
            if line and line.refusal:
                raise _too_old(line.refusal, self.host) from error
            where = f" at line {line.at.place.line}" if line and not line.at.place.key else ""
            raise ImageError(
                f"The build of service {self.service.name!r} failed{where}. "
                f"The end of its log:\n{output}",
                remedy=f"Correct {dockerfile_path(self.build) or 'its Dockerfile'} and run again. "
                "If Docker builds it as it is, build it there and name it as `image`. "
                f"If Podman itself is what failed: {DOCTOR}",
            ) from error

    def _option_flags(self) -> list[str]:
        build, platform = self.build, self.service.platform
        options = {
            "platform": platform and _in_dockers_spelling(platform, self.host),
            "network": None if build.network == "default" else build.network,
            "shm-size": build.shm_size,
        }
        return [
            *(f"--{name}={value}" for name, value in options.items() if value),
            *(f"--add-host={name}:{address}" for name, address in build.extra_hosts),
        ]

    def _secret_flags(self, folder: Path) -> list[str]:
        flags = []
        for number, secret in enumerate(self.build.secrets):
            copy = folder / f"secret-{number}"
            content = secret.content or ""
            copy.write_bytes(Path(secret.file).read_bytes() if secret.file else content.encode())
            flags.append(f"--secret=id={secret.target or secret.name},src={copy}")
        return flags

    async def _unread_flags(self) -> list[str]:
        """For a Dockerfile in a remote context, which Podman gets as it is."""
        build = self.build
        flags = [f"--label={key}={value}" for key, value in build.labels.items()]
        flags += [f"--file={build.dockerfile}"] if build.dockerfile else []
        flags += [f"--target={build.target}"] if build.target else []
        flags += ["--pull-always"] if build.pull else []
        for name, source in build.additional_contexts.items():
            if source.startswith(IMAGE_CONTEXT):
                source = IMAGE_CONTEXT + (await self._image(source.removeprefix(IMAGE_CONTEXT))).id
            flags.append(f"--build-context={name}={source}")
        return flags

    async def _image(self, reference: str, platform: str | None = None) -> PodmanImage:
        policy = "always" if self.build.pull else "missing"
        return await self.get_image(reference, platform or self.service.platform, policy)
