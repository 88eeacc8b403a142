"""One store's images by name: each is pulled once, and looked up again when the store changes."""

import contextlib
import functools

from ..._errors import EngineError, ImageError
from ..._images.budget import NO_ROOM, says_disk_is_full
from ..._images.claim import Claim
from ..._images.retrying import LAYER_WENT, announce_retry, patiently
from ..._images.stock import Stock
from ..._model import image_names
from ..._runtime.once import Once
from ..._runtime.tasks import shielded
from ..building import warn_of_bundle
from .client import Cause, Failure, Podman, failure_or_raise
from .client.failures import retry_in
from .images import PodmanImage, find, first_of, imported_name
from .mending import mended, under_way
from .shelf import Before, PodmanShelf

_BY_BUNDLE = (
    "For a machine with no registry, bring the image with `dash-sandboxes images export` and "
    "`images import`."
)


class Images:
    def __init__(self, shelf: PodmanShelf) -> None:
        self._shelf = shelf
        self._found: Once[PodmanImage | None] = Once()
        self._pulled: Once[PodmanImage] = Once()
        self._pulling: Once[PodmanImage] = Once(remember=False)
        self._index_time = 0

    async def get(
        self, reference: str, platform: str | None, policy: str, claim: Claim
    ) -> PodmanImage:
        """`policy` is "missing", "always" or "never"."""
        while True:
            image = await self._get(reference, platform, policy, claim)
            if await self.hold(image, claim):
                return image

    async def hold(self, image: PodmanImage, claim: Claim) -> bool:
        """False if it has been removed since we found it."""
        await claim.hold(self._shelf, image.id)
        if self._shelf.stamp_of(image.id) or await self.find(image.id, None):
            return True
        self.forget(image.id)
        return False

    async def _get(
        self, reference: str, platform: str | None, policy: str, claim: Claim
    ) -> PodmanImage:
        names = image_names.spellings(reference)
        name, key = names[-1], (names[0], platform)
        # No registry holds these, and podman would try port 443 of this host for the first kind.
        only_local = name.startswith("localhost/") or image_names.is_id(name)
        again = policy == "always" and not only_local and not image_names.is_pinned(name)
        if again:
            image = self._pulled.results.get(key) or await _imported(reference, platform)
        else:
            image = await self.find(reference, platform)
        if not image and (policy == "never" or only_local):
            raise ImageError(
                f"The image {reference}{f' for {platform}' if platform else ''} is not in "
                "Podman's store, and is not one to pull.",
                remedy="Build or load it; `podman images` lists what is there. Podman does not "
                "see Docker's images: copy one with `docker save NAME | podman load`.",
            )
        if not image:
            async with claim.fetching(self._shelf):
                pull = functools.partial(self._pull, name, platform, claim, again=again)
                image = await self._pulling.get(key, pull)
        if again:
            self._pulled.results[key] = image
        return image

    async def find(self, reference: str, platform: str | None) -> PodmanImage | None:
        self._notice_changes()
        key = (image_names.spellings(reference)[0], platform)
        if not (image := await self._found.get(key, lambda: self._look(reference, platform))):
            self._found.results.pop(key, None)
        return image

    async def _look(self, reference: str, platform: str | None = None) -> PodmanImage | None:
        return await mended(self._shelf, lambda: find(reference, platform), reference)

    async def _pull(
        self, name: str, platform: str | None, claim: Claim, *, again: bool
    ) -> PodmanImage:
        def on_wait() -> None:
            claim.say(f"Waiting for another run to pull {name}")

        async with Stock(self._shelf).locks.alone(f"pull {name}", on_wait):
            # It may have come while we waited for our turn, or be the user's for another platform.
            earlier = await self._look(name)
            if earlier and earlier.suits(platform) and not again:
                return earlier
            claim.say(f"Pulling {name}")
            before = await self._shelf.before_adding([earlier] if earlier else [])

            async def attempt() -> PodmanImage:
                await _pull(name, platform, claim)
                # Without its note it would count as the user's for good.
                return await shielded(self._take_pulled(name, platform, before, claim))

            with under_way(self._shelf, name):
                return await patiently(attempt, name, claim)

    async def _take_pulled(
        self, name: str, platform: str | None, before: Before, claim: Claim
    ) -> PodmanImage:
        if not (image := await self._look(name, platform) or await self._look(name)):
            raise ImageError(f"Could not pull {name}: {LAYER_WENT}.", remedy="Run again.")
        await self._shelf.add(image, "pulled", [name], before, claim)
        if not image.suits(platform):
            raise ImageError(
                f"The registry has no {platform} version of {name}.",
                remedy="Change the service's `platform`, or its image.",
            )
        return image

    def _notice_changes(self) -> None:
        """Someone may have given a name to another image, as a user in a notebook does."""
        with contextlib.suppress(OSError):
            if (now := self._shelf.index.stat().st_mtime_ns) != self._index_time:
                self._index_time = now
                self._found.results.clear()

    def remember(self, image: PodmanImage) -> None:
        """We have just made this image, and know what it holds."""
        self._notice_changes()
        for name in (image_names.spellings(image.names[0])[0], image.id):
            self._found.results[name, None] = image

    def forget(self, reference: str) -> None:
        """We have given this name to another image, or found that this id is gone."""
        name = image_names.spellings(reference)[0]
        for known in (self._found.results, self._pulled.results):
            for key, image in list(known.items()):
                is_its = image is not None and name in (image.id, *image.names)
                if is_its or (isinstance(key, tuple) and key[0] == name):
                    del known[key]


async def _imported(reference: str, platform: str | None) -> PodmanImage | None:
    names = image_names.spellings(reference)
    if image := await first_of([imported_name(name) for name in names], platform):
        warn_of_bundle(reference)
    return image


async def _pull(name: str, platform: str | None, claim: Claim) -> None:
    def on_line(line: str) -> None:
        claim.terms.log(line)
        if retry := retry_in(line):
            announce_retry(claim, name, retry[1], retry[0])

    try:
        await Podman().pull(name, platform, on_line)
    except EngineError as error:
        raise _pull_error(name, failure_or_raise(error)) from error


def _pull_error(name: str, failure: Failure) -> ImageError:
    if Cause.NO_SUBORDINATE_IDS in failure.causes:
        remedy = "This account lacks subordinate ids; `dash-sandboxes doctor` gives the fix."
    elif says_disk_is_full(failure.reason):
        remedy = f"Make room in Podman's store and in TMPDIR. {NO_ROOM}"
    else:
        remedy = f"Check the name, the network and `podman login`. {_BY_BUNDLE}"
    return ImageError(f"Could not pull {name}: {failure.reason}", remedy=remedy)
