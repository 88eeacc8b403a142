"""A sample's volumes. One that nothing shares is only a folder in its service's own files."""

import asyncio
from pathlib import Path

from ..._errors import StartupError
from ..._images.locks import locks_in
from ..._model.plan import ContainerSpec
from ..._model.project import Mount, Project
from ..host_files import key_of
from ..shared_volumes import ApptainerVolume
from . import as_root
from .commands import Bind
from .image import UnpackedImage


class Volumes:
    def __init__(self, project: Project, folder: Path) -> None:
        self.folder = folder / "volumes"
        # They are copies, and one that is empty was emptied.
        self.are_forked = False
        mounts = [mount for each in project.services.values() for mount in each.mounts]
        self._uses = [mount.source for mount in mounts if mount.type == "volume"]
        self._names = {key: volume.external for key, volume in project.volumes.items()}
        self._filling = asyncio.Lock()

    async def binds(self, spec: ContainerSpec[UnpackedImage]) -> list[Bind]:
        binds = []
        for mount in spec.mounts:
            if mount.type == "volume" and (name := self._names.get(mount.source or "")):
                folder = ApptainerVolume.folder_of(name)
                async with locks_in(folder.parent).alone(f"fill {name}"):
                    await _fill(folder, mount, spec)
                binds.append(Bind(folder, mount.target, mount.read_only))
                continue
            is_shared = mount.source is not None and self._uses.count(mount.source) > 1
            if mount.type == "volume" and (is_shared or mount.read_only or mount.options):
                folder = self.folder / key_of(mount.source or (spec.service.name, mount.target))
                async with self._filling:
                    if not self.are_forked:
                        await _fill(folder, mount, spec)
                binds.append(Bind(folder, mount.target, mount.read_only))
        return binds

    def own(
        self, spec: ContainerSpec[UnpackedImage], binds: list[Bind]
    ) -> tuple[dict[str, Path], list[str]]:
        """The folders of the sample's own by target, and the targets of those that have none."""
        folders = {b.target: b.source for b in binds if b.source.is_relative_to(self.folder)}
        mounted = {mount.target: mount.type for mount in spec.mounts}
        targets = dict.fromkeys(spec.image.volumes, "volume") | mounted
        bound = {bind.target for bind in binds}
        return folders, [to for to, kind in targets.items() if kind == "volume" and to not in bound]


async def _fill(folder: Path, mount: Mount, spec: ContainerSpec[UnpackedImage]) -> None:
    """As under Docker, a volume that is empty gets what the image has there, and its owner."""
    if not folder.exists():
        folder.mkdir(parents=True)
        folder.chmod(0o755)
    if "nocopy" not in mount.options:
        result = await as_root.run_job("fill", folder, str(spec.image.rootfs), mount.target)
        if not result.ok:
            raise StartupError(
                f"Cannot fill the volume at {mount.target}: {result.error_text}",
                service=spec.service.name,
            )
