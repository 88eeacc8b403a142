"""The engine: checks a project against this host, gets its images, and deploys it."""

from __future__ import annotations

import asyncio
import functools
import graphlib
from dataclasses import replace

from ..._errors import ImageError, SandboxError
from ..._model.project import Project, Service
from .. import BuildMode, Identity, Progress, Snapshot
from . import arguments, guest, mounts, networks, privileges, resources, variables
from .builds import Builds
from .client import commands as cli
from .deployment import PodmanDeployment
from .host import Host, probe
from .images import Image, Images
from .names import Names
from .snapshots import Snapshots


class Store:
    """What this process knows of one host's images."""

    def __init__(self, host: Host) -> None:
        self.images = Images(host)
        self.builds = Builds(host, self.images)
        self.snapshots = Snapshots(self.images)

    def forget(self, image_id: str) -> None:
        self.images.forget(image_id)
        self.builds.forget(image_id)


store_of = functools.cache(Store)


class PodmanEngine:
    def __init__(self, host: Host, runtime: str | None) -> None:
        self.host = host
        self.store = store_of(host)
        self._runtime = runtime
        self._prebuilt = False

    @classmethod
    async def open(cls, runtime: str | None) -> PodmanEngine:
        return cls(await probe(), runtime)

    def global_flags(self, service: Service) -> list[str]:
        """What goes before the subcommand that makes or starts this service's container."""
        flags = privileges.runtime_flags(service.runtime or self._runtime, self.host)
        # Red Hat's systems would mount their subscription keys into every container.
        return flags if self.host.remote else [*flags, "--default-mounts-file=/dev/null"]

    async def prepare(self, project: Project, *, build: BuildMode, progress: Progress) -> None:
        self._check(project)
        await guest.mount_flag(self.host)
        self._prebuilt = build == "never"
        for name, image in (await self.images(project, build, progress)).items():
            arguments.image_flags(project.services[name], image, self.host)

    def _check(self, project: Project) -> None:
        """Making the flags is the check: whatever cannot become one raises or warns."""
        networks.check_name_lookup(project, self.host)
        for service in project.services.values():
            self.global_flags(service)
            arguments.service_flags(service, Names(project, "check"), self.host)
            privileges.flags(service, "", self.host)
            variables.for_container(service.environment)
            mounts.check_sources(service, self.host)

    async def images(
        self, project: Project, mode: BuildMode, progress: Progress
    ) -> dict[str, Image]:
        """Each service's image, built or pulled if need be."""
        services = project.services
        found: dict[str, Image] = {}
        # One by one and before any pull, since a service may use what another builds.
        for name in _build_order(project) if mode != "never" else ():
            found[name] = await self.store.builds.get(
                services[name], force=mode == "force", runtime=self._runtime, progress=progress
            )
        rest = [name for name in services if name not in found]
        outcomes = await asyncio.gather(
            *(self._existing(services[name], progress) for name in rest), return_exceptions=True
        )
        failures = [outcome for outcome in outcomes if isinstance(outcome, BaseException)]
        if len(failures) > 1 and all(isinstance(failure, ImageError) for failure in failures):
            missing = [failure for failure in failures if isinstance(failure, SandboxError)]
            messages = dict.fromkeys(failure.problem for failure in missing)
            raise ImageError("\n".join(messages), remedy=missing[0].remedy)
        if failures:
            raise failures[0]
        return found | {n: i for n, i in zip(rest, outcomes, strict=True) if isinstance(i, Image)}

    async def _existing(self, service: Service, progress: Progress) -> Image:
        if service.image is None:
            raise ImageError(
                f"Service {service.name!r} has no `image`, so it has no prebuilt one to use.",
                remedy="Add `image:` beside its `build:`, and build or load that image.",
            )
        policy = "never" if service.build else service.pull_policy.replace("build", "missing")
        return await self.store.images.get(service.image, service.platform, policy, progress)

    async def deploy(
        self, project: Project, identity: Identity, progress: Progress
    ) -> PodmanDeployment:
        images = await self.images(project, "never" if self._prebuilt else "auto", progress)
        if first := networks.forwarding_service(project, self.host):
            project = replace(project, services={**project.services, first.name: first})
            images[first.name] = images[project.default]
        deployment = PodmanDeployment(self, project, identity, images)
        try:
            await deployment.make_shared()
            if first:
                await deployment.start(first)
        except BaseException:
            await deployment.remove()
            raise
        return deployment

    async def cleanup(self, name: str | None) -> list[str]:
        return await resources.cleanup(cli.output, name)

    async def snapshots(self) -> list[Snapshot]:
        return await self.store.snapshots.all()

    async def delete_snapshot(self, name: str) -> None:
        await self.store.snapshots.delete(name)


def _build_order(project: Project) -> list[str]:
    built = [name for name, service in project.services.items() if service.build]
    needs = {name: list(project.services[name].depends_on) for name in project.services}
    return [name for name in graphlib.TopologicalSorter(needs).static_order() if name in built]
