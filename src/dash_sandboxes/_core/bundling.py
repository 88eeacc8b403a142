"""Writes the images of some configs to a bundle, and brings a bundle's into an engine's store."""

import asyncio
import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from .._engines import bundling_for
from .._engines.shelves import lone_claim
from .._errors import ConfigError, ImageError, all_in_one, host_errors
from .._images.bundle import Bundled, Reader, Writer
from .._images.claim import Claim
from .._images.progress import Tally
from .._loading.resolve import Resolved
from .._model.configs import ContainerConfig
from .._model.engine import Progress
from .._runtime import reaper
from .._runtime.redact import hiding
from .fetching import needs_of, open_queue


async def export(wanted: Sequence[Resolved], path: Path, say: Progress) -> str:
    """Gives the bundle's digest. If any is missing, it writes nothing."""
    path = Path(os.path.realpath(path))
    if os.path.lexists(path) and not path.is_file():
        raise ConfigError(f"{path} is not a regular file.", remedy="Name a file with -o.")
    if not path.parent.is_dir():
        raise ConfigError(f"There is no folder {path.parent}.", remedy="Make it, or change -o.")
    draft = path.with_name(f".{path.name[:100]}.{os.urandom(6).hex()}")
    ticket = reaper.remove_path(draft)
    try:
        with host_errors(f"write {path}", "Choose another place with -o."):
            with draft.open("xb") as file:
                bundle = Writer(file)
                await _fill(bundle, wanted, say)
                digest = bundle.finish()
                file.flush()
                await asyncio.to_thread(os.fsync, file)
            draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
        ticket.release()
    return digest


async def _fill(bundle: Writer, wanted: Sequence[Resolved], say: Progress) -> None:
    needs = {
        need.key: (need, bundling_for(each.config))
        for each in wanted
        for need in needs_of(each, "auto")
    }
    tally, missing = Tally(say), list[BaseException]()
    async with contextlib.aclosing(await open_queue(tally)) as queue:
        queue.announce(need for need, how in needs.values() if how.EXPORTS_WHAT_IT_FETCHED)
        for need, bundling in needs.values():
            is_queued = bundling.EXPORTS_WHAT_IT_FETCHED
            try:
                with (
                    contextlib.closing(queue.order([need] * is_queued)) as order,
                    contextlib.closing(Claim(queue.terms)) as claim,
                    hiding(need.project.secret_values()),
                ):
                    await order.insist()
                    if not missing:
                        say(f"Writing {', '.join(s.title for s in need.project.services.values())}")
                        await bundling.export(need.project, claim, bundle)
            except ImageError as error:
                missing.append(error)
    if missing:
        raise all_in_one(missing)


async def take_in(path: Path, config: ContainerConfig, say: Progress) -> tuple[list[Bundled], str]:
    """Gives its images and its digest. Nothing changes unless all of it is sound."""
    bundling = bundling_for(config)
    with host_errors(f"import {path}"), path.open("rb") as file:
        say(f"Verifying {path}")
        bundle = await asyncio.to_thread(Reader, file, str(path))
        for done, image in enumerate(bundle.images):
            say(f"Images {done}/{len(bundle.images)}: Importing {image.title}")
            with contextlib.closing(lone_claim(say=say)) as claim:
                await bundling.take_in(image, bundle, claim)
    return bundle.images, bundle.digest
