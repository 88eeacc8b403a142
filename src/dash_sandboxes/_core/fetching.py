"""A project's images, as the needs that a queue fetches one by one."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

from .._engines import open_engine
from .._engines.shelves import all_shelves
from .._errors import ImageError, host_errors
from .._images.claim import Claim, Terms
from .._images.orders import Need
from .._images.progress import Tally
from .._images.queue import ImageQueue
from .._loading.resolve import Resolved
from .._model import image_names
from .._model.configs import ContainerConfig
from .._model.engine import BuildMode, Progress
from .._model.project import Project, Service
from .._runtime.redact import hiding


async def open_queue(tally: Tally, build: BuildMode = "auto") -> ImageQueue:
    return ImageQueue(Terms(all_shelves, build), tally)


async def fetch_all(queue: ImageQueue, needs: Iterable[Need]) -> bool:
    """Raises for all that are missing together. False if some had no room."""
    with contextlib.closing(queue.order(needs, is_a_samples=False)) as order:
        is_whole, budget = await order.wait_while_there_is_room(), queue.terms.budget
        with host_errors("remove old images"):
            return is_whole and (not budget or await budget.trim())


async def pull_all(wanted: Sequence[Resolved], say: Progress) -> bool:
    async with contextlib.aclosing(await open_queue(Tally(say))) as queue:
        return await fetch_all(queue, [need for each in wanted for need in needs_of(each, "auto")])


def needs_of(resolved: Resolved, build: BuildMode) -> list[Need]:
    project = resolved.project
    builds = project.builds if build != "never" else []
    made = {_full_name(name) for each in builds for name in each.built_names}
    others = [
        [each]
        for each in project.services.values()
        if not (each.build and builds) and not (made and _full_name(each.image or "") in made)
    ]
    needs = (_need(resolved.config, group) for group in (builds, *others) if group)
    return list({need.key: need for need in needs}.values())


def _full_name(name: str) -> str:
    with contextlib.suppress(ImageError):  # Apptainer also takes paths
        return image_names.spellings(name)[0]
    return name


def _need(config: ContainerConfig, services: Sequence[Service]) -> Need:
    project = Project(services={each.name: replace(each, depends_on={}) for each in services})

    async def fetch(claim: Claim) -> None:
        with hiding(project.secret_values()), host_errors("get an image"):
            await (await open_engine(config)).fetch(project, claim)

    images = tuple(each.image_key for each in services)
    where = config.provider, getattr(config, "engine", None), getattr(config, "runtime", None)
    return Need((where, images), images, project, fetch)
