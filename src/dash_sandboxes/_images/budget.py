"""How much room our images may take, and which of them go to make more."""

import contextlib
import os
import re
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass

from .._errors import ConfigError
from .._model.units import parse_size
from .._runtime.logs import warn_once
from .shelf import Shelf, Stored, size_of
from .stock import Stock

VARIABLE = "DASH_SANDBOXES_IMAGE_BUDGET"
NO_ROOM = f"Set {VARIABLE} to a size that fits, so that the images of finished samples are removed."
# Left to the samples' own files: a tenth of the disk, but no more than this.
_MOST_KEPT_FREE = 10 << 30

Shelves = Callable[[], Awaitable[Sequence[Shelf]]]


def limit() -> int | None:
    text = os.environ.get(VARIABLE, "").strip()
    try:
        return parse_size(text) if text else None
    except ValueError:
        raise ConfigError(
            f"{VARIABLE} must be a size, not {text!r}.",
            remedy="Write it like 500m or 100g, or unset it to keep every image.",
        ) from None


def says_disk_is_full(said: str) -> bool:
    return bool(re.search("(?i)no space left|quota exceeded", said))


def disk_has_room(shelf: Shelf, coming: int) -> bool:
    """A fetch needs room twice over: for the download, and for the unpacked files."""
    try:
        usage = shutil.disk_usage(shelf.disk) if shelf.disk else None
    except OSError:
        return True
    if not usage or usage.free - 2 * coming > min(usage.total // 10, _MOST_KEPT_FREE):
        return True
    warn_once(f"No image is fetched ahead, as the disk of {shelf.disk} is nearly full. {NO_ROOM}")
    return False


@dataclass(frozen=True)
class Reservation:
    """Room for a fetch that is under way, which other runs count too."""

    stock: Stock
    key: str

    def release(self) -> None:
        with contextlib.suppress(OSError):
            self.stock.forget(self.key)
        self.stock.locks.unshare(self.key)


class Budget:
    """One sum for all shelves."""

    def __init__(self, shelves: Shelves, size: int) -> None:
        self._shelves, self._size = shelves, size

    async def trim(self) -> bool:
        """False if the images that runs hold take more than the budget."""
        async with self._alone() as stocks:
            return await self._make_room(stocks, 0)

    async def reserve(self, shelf: Shelf, size: int, *, regardless: bool) -> Reservation | None:
        """None if it does not fit beside the images that runs hold."""
        async with self._alone() as stocks:
            if not await self._make_room(stocks, size) and not regardless:
                return None
            stock, key = Stock(shelf), f"reserved-{os.urandom(8).hex()}"
            await stock.locks.share(key)
            stock.try_to_note(Stored(key=key, origin="reserved", parts={key: size}))
            return Reservation(stock, key)

    @contextlib.asynccontextmanager
    async def _alone(self) -> AsyncIterator[list[Stock]]:
        """Two runs must not both take the same room. All lock the shelves in the same order."""
        stocks = list(map(Stock, await self._shelves()))
        async with contextlib.AsyncExitStack() as locks:
            for stock in stocks:
                await locks.enter_async_context(stock.locks.alone("budget"))
            yield stocks

    async def _make_room(self, stocks: Sequence[Stock], size: int) -> bool:
        counted = {
            stock: {each.key: each for each in await stock.images() if each.origin != "imported"}
            for stock in stocks
        }

        def fits() -> bool:
            return sum(size_of(each.values()) for each in counted.values()) + size <= self._size

        candidates = [
            (stock, each)
            for stock, images in counted.items()
            for each in images.values()
            if each.origin != "reserved"
        ]
        candidates.sort(key=lambda pair: (not pair[1].is_going, pair[0].last_used(pair[1].key)))
        has_room = fits()
        in_use: dict[Stock, set[str]] = {}
        for stock, image in candidates:
            if has_room:
                break
            if stock.locks.is_held(image.key) or not can_remove_from(stock):
                continue
            if stock not in in_use:
                in_use[stock] = await stock.shelf.in_use()
            if image.key not in in_use[stock] and await stock.remove(image):
                del counted[stock][image.key]
                has_room = fits()
        return has_room


def can_remove_from(stock: Stock) -> bool:
    if not stock.locks.are_enforced:
        warn_once(
            f"No image is removed, as {stock.shelf.notes_folder} is on a file system without "
            "locks, where we cannot tell what other runs use. Move it to one that has them."
        )
    return stock.locks.are_enforced
