"""Lists and removes the images that we pulled, built or converted."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime

from .._engines.shelves import shelves_of
from .._errors import host_errors
from .._images.budget import can_remove_from
from .._images.shelf import Stored
from .._images.stock import Stock
from .._runtime.tasks import finish_all


@dataclass(frozen=True)
class Listed:
    stock: Stock
    image: Stored
    last_used: datetime
    is_in_use: bool

    def may_go(self, *, imported: bool) -> bool:
        return not self.is_in_use and (imported or self.image.origin != "imported")


async def our_images(providers: Collection[str]) -> list[Listed]:
    """The least recently used first. With no provider, those of all."""
    found = []
    with host_errors("list the images"):
        for stock in map(Stock, await shelves_of(providers)):
            images = [each for each in await stock.images() if each.origin != "reserved"]
            in_use = await stock.shelf.in_use() if images else set()
            ours = await finish_all(*map(stock.shelf.is_ours, images))
            for image in itertools.compress(images, ours):
                used = datetime.fromtimestamp(int(stock.last_used(image.key)), UTC)
                is_in_use = image.key in in_use or stock.locks.is_held(image.key)
                found.append(Listed(stock, image, used, is_in_use))
    return sorted(found, key=lambda each: each.last_used)


async def prune(
    providers: Collection[str], *, imported: bool, dry_run: bool
) -> tuple[list[Listed], list[Listed]]:
    """Those that are removed, and those that are left."""
    removed, left = list[Listed](), list[Listed]()
    for each in await our_images(providers):
        with host_errors("remove an image"):
            goes = each.may_go(imported=imported) and can_remove_from(each.stock)
            goes = goes and (dry_run or bool(await each.stock.remove(each.image)))
        (removed if goes else left).append(each)
    return removed, left
