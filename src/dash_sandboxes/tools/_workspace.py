"""Where a core's file tools and commands work: a folder that we mount, or another's sandbox."""

import contextlib
import dataclasses
import os
import secrets
from pathlib import Path
from typing import Protocol

from .._errors import ConfigError, EngineError, UnsupportedError
from .._library import Sandbox, SyncSandbox
from .._model.project import Mount, Service
from ._folder import Folder
from ._launcher import WORKSPACE, Launcher


class Workspace(Protocol):
    # Its sandbox is someone else's to stop.
    is_given: bool
    memory_limit: int | None

    @property
    def root(self) -> Path: ...

    def host_folders(self) -> list[Path]:
        """Those through which it shows an agent the host."""

    def make(self) -> None:
        """Once the core's arguments have passed their checks."""

    async def open(self) -> Folder: ...

    def check(self) -> None:
        """Before each use: raise if it has been taken away, which is never an agent's refusal."""


def bound_folders(service: Service) -> list[Path]:
    return [Path(m.source).resolve() for m in service.mounts if m.type == "bind" and m.source]


class MountedWorkspace:
    is_given = False

    def __init__(self, root: str | os.PathLike[str], launcher: Launcher) -> None:
        if not os.fspath(root):
            raise ConfigError("root is empty.", remedy="Name a folder for the workspace.")
        self.root = Path(root).resolve()
        self.memory_limit = launcher.memory_limit
        self._launcher = launcher
        self._mounted: os.stat_result | None = None

    def host_folders(self) -> list[Path]:
        return [self.root]

    def make(self) -> None:
        try:
            self.root.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ConfigError(f"Cannot make the folder {self.root}: {error.strerror}.") from error

    async def open(self) -> Folder:
        service = self._launcher.service
        target = service.working_dir if service.working_dir not in (None, "/") else None
        target = target or WORKSPACE
        mount = Mount(type="bind", source=str(self.root), target=target, options=("z",))
        # Under rootless Podman the container's root is the one user who owns the caller's files.
        user = service.user or "0"
        service = dataclasses.replace(
            service, mounts=(*service.mounts, mount), working_dir=target, user=user
        )
        async with self._launcher.starting(service) as folder:
            await self._check_mount(folder)
            self._mounted = self.root.stat()
        return folder

    def check(self) -> None:
        with contextlib.suppress(OSError):
            if self._mounted and os.path.samestat(self._mounted, self.root.stat()):
                return
        raise EngineError(
            f"The workspace {self.root} was removed or replaced on the host while in use.",
            remedy="Make a new tool core. To empty a workspace, remove only what is in it.",
        )

    async def _check_mount(self, folder: Folder) -> None:
        """Otherwise each write would be refused, or be lost, and the agent be scored on that."""
        probe = f".dash-probe-{secrets.token_hex(8)}"
        try:
            await folder.box.write_file(str(folder.root / probe), b"")
        except PermissionError:
            raise ConfigError(
                f"The sandbox's user cannot write to the workspace {self.root}.",
                remedy="Name no user in the config, or let that user write there.",
            ) from None
        shared = (self.root / probe).exists()
        await folder.discard(probe)
        if not shared:
            raise ConfigError(
                f"The engine mounted a folder that is not this machine's {self.root}.",
                remedy="With a remote engine, put the workspace in a folder that both share.",
            )


class GivenWorkspace:
    """The working directory of a sandbox that is running already."""

    is_given = True

    def __init__(self, box: Sandbox | SyncSandbox) -> None:
        self._box = box._async if isinstance(box, SyncSandbox) else box
        running = self._box._running
        container = running.service(self._box._service).container
        if container is None:
            raise ConfigError(
                "A tool core cannot confine its file tools to a folder over a bridge.",
                remedy="Give a sandbox that was started from an image or a file.",
            )
        self.memory_limit = container.spec.service.limits.memory
        self._services = [
            s.container.spec.service for s in running.services.values() if s.container
        ]

    @property
    def root(self) -> Path:
        raise UnsupportedError(
            "This tool core works in a sandbox that it was given, so it has no folder on the host.",
            remedy="Read the files through that sandbox.",
        )

    def host_folders(self) -> list[Path]:
        return [folder for service in self._services for folder in bound_folders(service)]

    def make(self) -> None:
        pass

    async def open(self) -> Folder:
        return await Folder.open(self._box)

    def check(self) -> None:
        self._box.service(self._box._service)  # it raises once its owner has stopped it
