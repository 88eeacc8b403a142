"""What this process knows of one host's images, whether pulled, built or saved."""

import asyncio
import functools
import graphlib

from ..._errors import ImageError
from ..._model.engine import BuildMode, Progress
from ..._model.project import Project, Service
from ..._runtime.once import Once
from . import builds
from .host import Host
from .images import Images, PodmanImage
from .snapshots import Snapshots


class ImageStore:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._images = Images(host)
        self._built: Once[PodmanImage] = Once()
        self.snapshots = Snapshots(host, self._images)

    async def images_of(
        self, project: Project, mode: BuildMode, runtime: str | None, progress: Progress
    ) -> dict[str, PodmanImage]:
        """Each service's image, built or pulled if need be."""
        services = project.services
        found: dict[str, PodmanImage] = {}
        # One by one and before any pull, since a service may use what another builds.
        needs = {name: list(service.depends_on) for name, service in services.items()}
        for name in graphlib.TopologicalSorter(needs).static_order():
            if mode != "never" and (service := services.get(name)) and service.build:
                key = builds.key_of(service)
                if mode == "force":
                    self._built.results.pop(key, None)
                get = functools.partial(self._images.get, progress=progress)
                job = builds.BuildJob(self.host, get, service, service.build, progress)
                work = functools.partial(job.run, force=mode == "force", runtime=runtime)
                found[name] = await self._built.get(key, work)
                for tag in builds.tags_of(service):
                    self._images.forget(tag)
        rest = [name for name in services if name not in found]
        outcomes = await asyncio.gather(
            *(self._existing(services[name], progress) for name in rest), return_exceptions=True
        )
        missing = []
        for name, outcome in zip(rest, outcomes, strict=True):
            if isinstance(outcome, ImageError):
                missing.append(outcome)
            elif isinstance(outcome, BaseException):
                raise outcome
            else:
                found[name] = outcome
        if missing:
            problems = dict.fromkeys(error.problem for error in missing)
            raise ImageError("\n".join(problems), remedy=missing[0].remedy) from missing[0]
        return found

    async def _existing(self, service: Service, progress: Progress) -> PodmanImage:
        if service.image is None:
            raise ImageError(
                f"Service {service.name!r} has no `image`, so it has no prebuilt one to use.",
                remedy="Add `image:` beside its `build:`, and build or load that image.",
            )
        policy = "never" if service.build else service.pull_policy.replace("build", "missing")
        try:
            return await self._images.get(service.image, service.platform, policy, progress)
        except ImageError as error:
            if not await self.snapshots.has(service.image):
                raise
            raise ImageError(
                f"{service.image!r} is the name of a snapshot, and not of an image.",
                remedy="Give the Snapshot itself, from `Sandbox.list_snapshots()`, or its `image`.",
            ) from error

    def forget(self, image_id: str) -> None:
        self._images.forget(image_id)
        self._built.results = {k: v for k, v in self._built.results.items() if v.id != image_id}


store_of = functools.cache(ImageStore)
