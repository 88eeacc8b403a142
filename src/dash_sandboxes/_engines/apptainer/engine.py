"""Starting, keeping and removing a sample's instance."""

from __future__ import annotations

import asyncio
import functools
import os
import re
from pathlib import Path

from ..._errors import StartupError, UnsupportedError
from ..._model.project import Project, Service
from ..._runtime.logs import not_enforced
from ..._runtime.loop import uninterrupted
from ..._runtime.processes import host_errors
from .. import BuildMode, Container, Deployment, Identity, Progress, Snapshot
from . import commands, removal, sample_folder
from .image import Image
from .images import Images
from .instance import Instance
from .subordinate_ids import has_other_users
from .unsupported import only_service

SCRATCH_REMEDY = "Set APPTAINER_TMPDIR to a folder on a local disk that has room."
LIMITS_REMEDY = "Apptainer applies none in our user namespace. Slurm or Podman can enforce them."


def scratch_root() -> Path:
    """Not /tmp by default, which is often in memory."""
    named = os.environ.get("APPTAINER_TMPDIR") or os.environ.get("TMPDIR")
    return Path(named or "/var/tmp").absolute()


def shared_engine() -> ApptainerEngine:
    commands.program()
    return _engine_of(asyncio.get_running_loop())


@functools.cache
def _engine_of(_: asyncio.AbstractEventLoop) -> ApptainerEngine:
    return ApptainerEngine()


class ApptainerEngine:
    def __init__(self) -> None:
        self.images = Images()
        # What Apptainer said when it could not apply limits.
        self.cgroup_complaint: str | None = None

    async def prepare(self, project: Project, *, build: BuildMode, progress: Progress) -> None:
        service = only_service(project)
        _require_user(service, await self.images.get(service, build, progress))

    async def deploy(self, project: Project, identity: Identity, progress: Progress) -> Deployment:
        return _Deployment(self, identity)

    async def cleanup(self, name: str | None) -> list[str]:
        with host_errors("list the Apptainer sandboxes"):
            links = [link for link in removal.links().iterdir() if name in (None, link.name)]
        for link in links:
            await removal.remove(link)
        return sorted(link.name for link in links)

    async def snapshots(self) -> list[Snapshot]:
        return []

    async def delete_snapshot(self, name: str) -> None:
        raise UnsupportedError("Apptainer has no snapshots.")


def _require_user(service: Service, image: Image) -> None:
    user = image.user_of(service)
    reason = image.owners_lost if has_other_users() else "this account has no subordinate ids"
    if reason and not re.fullmatch(r"(root|0)?(:(root|0))?", user):
        raise UnsupportedError(
            f"Apptainer cannot honour user: {user} for service {service.name!r}: {reason}.",
            remedy='Set user="root". Other users need a range in /etc/subuid and /etc/subgid, '
            "newuidmap, and XDG_CACHE_HOME on a local disk.",
        )


class _Deployment:
    def __init__(self, engine: ApptainerEngine, identity: Identity) -> None:
        self._engine = engine
        self._name = identity.name
        self._link = removal.links() / identity.name
        self._ticket = removal.register(self._link)
        self._kept_from_the_start = identity.keep
        self._instance: Instance | None = None

    async def start(self, service: Service) -> Container:
        image = self._engine.images.known(service)
        folder = scratch_root() / f"dash-sandboxes-{os.urandom(8).hex()}"
        with host_errors(f"set up the sandbox's files in {folder}", SCRATCH_REMEDY):
            self._link.symlink_to(folder)
            folder.mkdir(mode=0o700)
            setup = sample_folder.fill(folder, service, image)
            self._instance = Instance(self._name, folder, service, image)
            await self._launch(self._instance, service, setup)
            await self._instance.start_service()
        if self._kept_from_the_start:
            await self.keep()
        return self._instance

    async def _launch(self, instance: Instance, service: Service, setup: commands.Setup) -> None:
        limits, engine = commands.limit_options(service.limits), self._engine
        if limits and not engine.cgroup_complaint:
            limited = commands.Setup([*setup.options, *limits], setup.binds)
            if (complaint := await instance.launch(limited)) is None:
                return
            if not (cause := re.search("(?im)^(?:.*: )?(.*(cgroup|systemd|dbus).*)$", complaint)):
                raise _start_failure(service, complaint)
            engine.cgroup_complaint = cause[1].strip()
            await removal.stop(self._name, None)
        if limits:
            names = [
                name for name in commands.LIMIT_FLAGS if getattr(service.limits, name) is not None
            ]
            not_enforced(
                f"Apptainer cannot enforce these limits on this host: {', '.join(names)} "
                f"({engine.cgroup_complaint}). {LIMITS_REMEDY}"
            )
        if complaint := await instance.launch(setup):
            raise _start_failure(service, complaint)

    async def remove(self) -> None:
        await uninterrupted(self._remove())

    async def _remove(self) -> None:
        await removal.remove(self._link, self._instance.init if self._instance else None)
        self._ticket.release()

    async def keep(self) -> None:
        self._ticket.release()


def _start_failure(service: Service, complaint: str) -> StartupError:
    return StartupError(
        f"Apptainer could not start service {service.name!r}: {complaint}",
        service=service.name,
        remedy=SCRATCH_REMEDY if "overlay" in complaint else commands.DOCTOR,
    )
