"""Volumes with a fixed `name`. As under Docker, the first sample makes one and the last removes it.

One that the user made is used and left. Tickets on disk run this module by its name, so it must
stay here: `python -m MODULE podman|apptainer NAME`.
"""

import asyncio
import contextlib
import sys
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from .._errors import EngineError, SandboxError, StartupError, host_errors
from .._images.claim import Claim
from .._images.locks import locks_in
from .._model.project import Project, Volume
from .._runtime import reaper
from .._runtime.paths import cache_dir, read_if_there
from .._runtime.tasks import finish_all, shielded
from . import engine_module, podman_images
from .apptainer import removal
from .host_files import key_of
from .podman.client import Podman, StoreAddress, failure_or_raise
from .podman.client.commands import volume_flags
from .podman.host import probe
from .podman.inventory import PREFIX

_LABEL = f"{PREFIX}shared"


class SharedVolume(ABC):
    engines: ClassVar[tuple[str, ...]]

    def __init__(self, volume: Volume) -> None:
        self._volume, self._name = volume, volume.external or ""
        self._lock = f"volume {self._name}"
        self._ticket: reaper.Ticket | None = None

    @classmethod
    async def join_all(cls, project: Project, claim: Claim) -> None:
        for volume in project.volumes.values():
            if volume.is_made_if_missing:
                await claim.share(cls(volume))

    def again(self) -> Self:
        return type(self)(self._volume)

    async def join(self) -> None:
        with host_errors(f"make the volume {self._name}"):
            locks = locks_in(await self._notes_folder())
            await self.remove_if_unused()  # what a crash has left is not for this sample to see
            await locks.share(self._lock)
            self._ticket = self._watch()
            async with locks.alone(f"make {self._lock}"):
                await shielded(self._make())

    async def leave(self, *, keep: bool) -> None:
        if not self._ticket:
            return
        with host_errors(f"remove the volume {self._name}"):
            if keep:  # no lock outlives us
                (await self._mark_of_keeping()).write_text(self._name)
            locks_in(await self._notes_folder()).unshare(self._lock)
            await self.remove_if_unused()
        self._ticket.release()

    async def remove_if_unused(self) -> None:
        locks = locks_in(await self._notes_folder())
        mark = await self._mark_of_keeping()
        with locks.if_free(self._lock) as is_free:
            if is_free and locks.are_enforced and not (mark.exists() and await self._any_kept()):
                await self._remove()
                mark.unlink(missing_ok=True)

    @classmethod
    async def sweep(cls) -> None:
        """Remove those that only kept sandboxes used, once these have been cleaned up."""
        for mark in (await cls._notes_folder()).glob("kept-*"):
            await cls(Volume(external=read_if_there(mark))).remove_if_unused()

    async def _any_kept(self) -> bool:
        asking = (engine_module(engine, "inventory").sandboxes() for engine in self.engines)
        return any(each.kept for listed in await finish_all(*asking) for each in listed)

    async def _mark_of_keeping(self) -> Path:
        return await self._notes_folder() / f"kept-{key_of(self._name)}"

    def _removal(self, engine: str) -> list[str]:
        return [sys.executable, "-P", "-m", __name__, engine, self._name]

    @staticmethod
    @abstractmethod
    async def _notes_folder() -> Path: ...

    @abstractmethod
    def _watch(self) -> reaper.Ticket: ...

    @abstractmethod
    async def _make(self) -> None:
        """Unless it is there."""

    @abstractmethod
    async def _remove(self) -> None: ...


class PodmanVolume(SharedVolume):
    engines = ("podman", "oci")

    @staticmethod
    async def _notes_folder() -> Path:
        return (await podman_images.shelf()).notes_folder

    def _watch(self) -> reaper.Ticket:
        return StoreAddress.current().watch_with(self._removal("podman"))

    async def _make(self) -> None:
        if await Podman().exists("volume", self._name):
            return
        labels = {**self._volume.labels, _LABEL: "1"}
        flags = volume_flags(self._volume.driver_opts, labels, (await probe()).version)
        try:
            await Podman().create("volume", self._name, flags)
        except EngineError as error:
            problem = f"Could not make the volume {self._name}: {failure_or_raise(error).reason}"
            raise StartupError(problem, remedy="Check its `name` and `driver_opts`.") from error

    async def _remove(self) -> None:
        with contextlib.suppress(EngineError):  # it has gone, or a container of the user's has it
            (found,) = await Podman().inspect_volumes([self._name])
            if _LABEL in (found.get("Labels") or {}):
                await Podman().remove("volume", [self._name])


class ApptainerVolume(SharedVolume):
    """A folder in the cache, which a cluster's nodes share."""

    engines = ("apptainer",)

    @staticmethod
    def folder_of(name: str) -> Path:
        return cache_dir("volumes") / key_of(name)

    @staticmethod
    async def _notes_folder() -> Path:
        return cache_dir("volumes")

    def _watch(self) -> reaper.Ticket:
        cache = {"XDG_CACHE_HOME": str(cache_dir("volumes").parent.parent)}
        return reaper.run_command(self._removal("apptainer"), cache)

    async def _make(self) -> None:
        """The first service that mounts it makes the folder, and fills it."""

    async def _remove(self) -> None:
        await removal.delete(self.folder_of(self._name))


async def sweep(engine: str) -> None:
    for kind in (PodmanVolume, ApptainerVolume):
        if engine in kind.engines:
            with host_errors("remove the volumes of kept sandboxes"):
                await kind.sweep()


if __name__ == "__main__":
    kind = {"podman": PodmanVolume, "apptainer": ApptainerVolume}[sys.argv[1]]
    try:
        asyncio.run(kind(Volume(external=sys.argv[2])).remove_if_unused())
    except SandboxError as error:
        sys.exit(error.problem)
