"""What an engine does: get images, start and remove containers, and open streams into them.

To add an engine, add a package here that has `CAPABILITIES` and
`async def open_engine(config) -> Engine`, and a config class whose `provider` names it.
Coroutines run on the private loop (`_loop`), and raise only `SandboxError`s.
"""

from __future__ import annotations

import importlib
import socket
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal, Protocol

from .._model.project import Healthcheck, Project, Service

if TYPE_CHECKING:
    from .._model.configs import ContainerConfig

# "auto" builds each `build` once a process; "force" without the cache; "never" is prebuilt.
BuildMode = Literal["auto", "force", "never"]
Progress = Callable[[str], None]

# For `sh -c`: the best shell that an image has.
LOGIN_SHELL = "if command -v bash >/dev/null; then exec bash -l; else exec sh -l; fi"


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What a provider can do. Asking for more is an `UnsupportedError`."""

    several_services: bool = False
    builds: bool = False
    other_users: bool = False
    reopen: bool = False
    limits: bool = False
    snapshots: bool = False
    stats: bool = False
    # spawn, upload, download and outside endpoints: all that needs our guest
    streams: bool = False
    shell: bool = False


@dataclass(frozen=True, kw_only=True)
class Identity:
    """Names one sample's resources. `name` is unique, and safe in any name or path."""

    name: str
    task: str = ""
    sample: str = ""
    epoch: str = ""
    # The user asked that it outlive this process, however that ends.
    keep: bool = False


@dataclass(frozen=True, kw_only=True)
class Stream:
    """A byte stream to a guest that is starting. The session owns it and closes `socket`.

    For a passed socket the guest runs as `GUEST serve 3`. For stdio it runs as `GUEST serve 0`,
    with the other end of a socket pair as the client's stdin and stdout.
    """

    socket: socket.socket
    # Called once, after `socket` is closed. Ends and reaps any client process within seconds, and
    # returns the engine's complaint, or "". Raises `UnknownUserError` if the user was the cause.
    finish: Callable[[], Awaitable[str]]
    # The guest holds the other end itself, so nothing that it wrote can be lost on the way.
    direct: bool = False
    # The guest runs as `GUEST serve 0 escaped`, so that it is never sent a 0x10 byte.
    escaped: bool = False


@dataclass(frozen=True, kw_only=True)
class State:
    running: bool
    description: str  # for people: "exited with code 137", "paused", "removed"
    exit_code: int | None = None
    # Evidence that the contents used up a limit: "out of memory (limit 64 MiB)", "no pids left".
    exhausted: str | None = None


@dataclass(frozen=True, kw_only=True)
class PublishedPort:
    container_port: int
    protocol: str
    host_ip: str
    host_port: int


@dataclass(frozen=True, kw_only=True)
class Access:
    """How a person gets in."""

    shell: tuple[str, ...]
    vscode: bool = False
    ports: tuple[PublishedPort, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Stats:
    memory_bytes: int
    memory_limit_bytes: int | None
    cpu_seconds: float
    pids: int


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """A saved file system. Give it, or its `image`, as the config of a later sandbox."""

    name: str
    image: str
    created: datetime


class Container(Protocol):
    """One started service."""

    name: str
    # Who runs a command that names no user: the service's user, else the image's, else "".
    user: str
    working_dir: str
    # The engine left `working_dir` for the session to make, through the guest of user "0".
    makes_working_dir: bool
    image_healthcheck: Healthcheck | None
    has_entrypoint: bool  # its image has

    async def open_stream(self, user: str | None) -> Stream:
        """Launch a guest in "/" and return at once; the session waits for its greeting."""

    async def state(self) -> State:
        """Raises `EngineError` if the engine, node or job is gone: that is not a `State`."""

    async def confirm_result(self) -> None:
        """A signal ended a call. Raise `EngineError` if the host sent it, as to an ending job."""

    async def wait(self) -> int:
        """Wait for the main process to exit, and give its code."""

    async def logs(self) -> str:
        """The last lines that the main process printed."""

    async def access(self, user: str | None) -> Access:
        """Inspect asks at every sample's start, so start no process unless ports are published."""

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        """A temporary one is never listed, and does not outlive this process."""

    async def stats(self) -> Stats: ...


class Deployment(Protocol):
    """One sample's resources."""

    async def start(self, service: Service) -> Container:
        """Called for independent services at the same moment."""

    async def remove(self) -> None:
        """Remove all that was made, even by a `start` that failed or was cancelled. Repeatable."""

    async def keep(self) -> None:
        """Leave it running after this process ends, until `Engine.cleanup`."""


class Engine(Protocol):
    async def prepare(self, project: Project, *, build: BuildMode, progress: Progress) -> None:
        """Refuse what cannot be honoured, and get each image once, however many ask at once.

        Called before every `deploy`, so a repeat must cost nothing.
        """

    async def deploy(self, project: Project, identity: Identity, progress: Progress) -> Deployment:
        """Make what the services share. If it fails or is cancelled, it leaves nothing."""

    async def cleanup(self, name: str | None) -> list[str]:
        """Remove the project or container `name`, or all of ours; give the projects' names."""

    async def snapshots(self) -> list[Snapshot]: ...

    async def delete_snapshot(self, name: str) -> None: ...


def capabilities(provider: str) -> Capabilities:
    package = "dash_sandboxes.bridge._client" if provider == "bridge" else f"{__name__}.{provider}"
    declared: Capabilities = importlib.import_module(package).CAPABILITIES
    return declared


async def open_engine(config: ContainerConfig) -> Engine:
    """The engine that `config` is for. Each probes its host once a process."""
    package = importlib.import_module(f"{__name__}.{config.provider}")
    engine: Engine = await package.open_engine(config)
    return engine
