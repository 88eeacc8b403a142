"""What this process knows of one host's images, whether pulled, built or saved."""

import asyncio
import contextlib
import functools
from collections.abc import Hashable

from ..._errors import ConfigError, ImageError, all_in_one
from ..._images.claim import Claim
from ..._model import image_names
from ..._model.project import Project, Service
from ..._runtime.once import Once
from ..._runtime.tasks import shielded
from .. import building
from . import builds
from .client import Podman
from .client.failures import image_in, step_in
from .host import Host
from .images import PodmanImage, first_of, imported_build_name
from .pulling import Images
from .shelf import PodmanShelf
from .snapshots import Snapshots


class ImageStore:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.shelf = PodmanShelf(host)
        self.images = Images(self.shelf)
        self._built: Once[PodmanImage] = Once()
        self._imported: Once[tuple[PodmanImage | None, bool]] = Once(remember=False)
        self.snapshots = Snapshots(host, self.images)

    async def images_of(
        self, project: Project, runtime: str | None, claim: Claim
    ) -> dict[str, PodmanImage]:
        """Each service's image, built or pulled if need be."""
        found: dict[str, PodmanImage] = {}
        # One by one and before any pull, since a service may use what another builds.
        for service in project.builds if claim.terms.build != "never" else ():
            found[service.name] = await self._image_built_for(service, runtime, claim)
        rest = [each for name, each in project.services.items() if name not in found]
        outcomes = await asyncio.gather(
            *(self._existing(each, claim) for each in rest), return_exceptions=True
        )
        if failures := [each for each in outcomes if isinstance(each, BaseException)]:
            raise all_in_one(failures)
        images = (each for each in outcomes if isinstance(each, PodmanImage))
        return found | {service.name: image for service, image in zip(rest, images, strict=True)}

    async def _existing(self, service: Service, claim: Claim) -> PodmanImage:
        if service.image is None:
            with contextlib.suppress(ConfigError):  # a prebuilt service needs no context
                if image := (await _imported_build(service, claim))[0]:
                    return image
            raise ImageError(
                f"Service {service.name!r} has no `image`, so it has no prebuilt one to use.",
                remedy="Add `image:` beside its `build:`, and build or load that image.",
            )
        policy = "never" if service.build else service.pull_policy.replace("build", "missing")
        try:
            return await self.images.get(service.image, service.platform, policy, claim)
        except ImageError as error:
            if not await self.snapshots.has(service.image):
                raise
            raise ImageError(
                f"{service.image!r} is the name of a snapshot, and not of an image.",
                remedy="Give the Snapshot itself, from `Sandbox.list_snapshots()`, or its `image`.",
            ) from error

    async def _image_built_for(
        self, service: Service, runtime: str | None, claim: Claim
    ) -> PodmanImage:
        key = await building.key_of(service, claim)
        if claim.terms.build == "force":
            self._built.results.pop(key, None)
        while True:
            image = self._built.results.get(key) or await self._make(service, key, runtime, claim)
            if await self.images.hold(image, claim):
                return image
            self.forget(image.id)

    async def _make(
        self, service: Service, key: Hashable, runtime: str | None, claim: Claim
    ) -> PodmanImage:
        image, has_other_files = None, False
        if claim.terms.build != "force":
            look = functools.partial(_imported_build, service, claim)
            image, has_other_files = await self._imported.get(key, look)
        if image:
            asked = (image_names.spellings(name)[0] for name in service.built_names)
            if names := [name for name in asked if name not in image.names]:
                await Podman().tag(image.id, names)
            self._built.results[key] = image
            return image
        try:
            async with claim.fetching(self.shelf):
                return await self._built.get(key, lambda: self._build(service, runtime, claim))
        except ImageError as error:
            if not has_other_files:
                raise
            raise building.with_other_files(error) from error

    async def _build(self, service: Service, runtime: str | None, claim: Claim) -> PodmanImage:
        assert service.build
        what, steps = service.title, list[str]()

        def on_line(line: str) -> None:
            claim.terms.log(line)
            steps.extend(filter(None, [image_in(line)]))
            if (step := step_in(line)) and step[1].startswith("RUN "):
                claim.say(f"Building {what}: {step[1][:80]}")

        claim.say(f"Building {what}")
        names = builds.tags_of(service)
        named = map(PodmanImage.parse, await Podman().inspect_images(names))
        before = await self.shelf.before_adding(list(named))
        get = functools.partial(self.images.get, claim=claim)
        job = builds.BuildJob(self.host, get, service, service.build, on_line)
        image = await job.run(force=claim.terms.build == "force", runtime=runtime)
        await shielded(self.shelf.add(image, "built", names, before, claim, steps))
        for name in names:
            self.images.forget(name)
        return image

    def forget(self, image_id: str) -> None:
        self.images.forget(image_id)
        self._built.results = {k: v for k, v in self._built.results.items() if v.id != image_id}


async def _imported_build(service: Service, claim: Claim) -> tuple[PodmanImage | None, bool]:
    async def find(fingerprint: str) -> PodmanImage | None:
        return await first_of([imported_build_name(fingerprint)])

    return await building.from_a_bundle(service, claim, find)


store_of = functools.cache(ImageStore)
