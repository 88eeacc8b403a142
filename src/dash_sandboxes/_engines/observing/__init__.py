"""What a container uses and has written, as its own host sees it. Nothing inside takes part."""

from collections.abc import Callable

from ..._errors import UnsupportedError
from ..._model.evidence import Usage
from ..._model.record import Change
from .changes import Differences
from .disk import DiskUse
from .files import Files
from .gauge import Gauge

__all__ = ["Files", "HostObserver"]


class HostObserver:
    def __init__(
        self,
        container_id: str,
        first_pid: Callable[[], int | None],
        files: Files | None,
        *,
        has_own_pids: bool,
    ) -> None:
        """Make it as soon as the container has started. `first_pid` gives None once it has died."""
        self._gauge = Gauge(container_id, first_pid, has_own_pids=has_own_pids)
        self._disk = files and DiskUse(files, first_pid)
        self._differences = files and Differences(files, first_pid)

    async def usage(self) -> Usage:
        return await self._gauge.read()

    async def disk_bytes(self) -> int | None:
        return await self._disk.measure() if self._disk else None

    async def disk_past(self, limit: int, *, wait: bool) -> int | None:
        if not self._disk:
            return None
        return await (self._disk.until_past(limit) if wait else self._disk.past(limit))

    async def changes(self) -> list[Change]:
        if not self._differences:
            raise UnsupportedError(
                "The sandbox's files cannot be compared with its image in this store.",
                remedy='Set `driver = "overlay"` in Podman\'s storage.conf.',
            )
        return await self._differences.find()
