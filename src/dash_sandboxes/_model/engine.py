"""What an engine makes: containers, which it starts and removes, and streams into them.

Its coroutines run on the private loop, and raise only `SandboxError`s. What else it can do follows
from the small protocols at the end that its classes implement.
"""

import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from .evidence import Inside, Machine, Usage
from .images import Image, Snapshot
from .plan import ContainerSpec
from .record import Change, SandboxRecord

# "auto" builds each `build` once a process; "force" without the cache; "never" is prebuilt.
BuildMode = Literal["auto", "force", "never"]
Progress = Callable[[str], None]

# For `sh -c`: the best shell that an image has, with the TERM that Docker gives a terminal.
LOGIN_SHELL = (
    'if [ -t 0 ] && [ "${TERM:-dumb}" = dumb ]; then export TERM=xterm; fi; '
    "if command -v bash >/dev/null; then exec bash -l; else exec sh -l; fi"
)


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
    # returns what the engine said was wrong, or "". Raises `UnknownUserError` for a bad user.
    finish: Callable[[], Awaitable[str]]
    # The guest holds the other end itself, so nothing that it wrote can be lost on the way.
    direct: bool = False
    # The guest runs as `GUEST serve 0 escaped`, so that it is never sent a 0x10 byte.
    escaped: bool = False


@dataclass(frozen=True, kw_only=True)
class ContainerState:
    running: bool
    description: str  # for people: "exited with code 137", "paused", "removed"
    exit_code: int | None = None
    # Evidence that the contents used up a limit: "out of memory (limit 64 MiB)", "no pids left".
    exhausted: str | None = None
    # Nothing inside can have brought this state about: it was paused, killed or removed.
    by_host: bool = False
    paused: bool = False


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


class Observer(Protocol):
    """What a container's own host sees of it. It goes on answering when the container has died."""

    async def usage(self) -> Usage:
        """Asked after calls, so start no process."""

    async def disk_bytes(self) -> int | None:
        """Of its writable layer, without its volumes."""

    async def disk_past(self, limit: int, *, wait: bool) -> int | None:
        """Those bytes, if they are more than `limit`; with `wait`, once they are. It is cheap."""

    async def changes(self) -> list[Change]: ...


class Container(Protocol):
    """One started service."""

    name: str
    id: str
    # The session is to make the spec's `working_dir`, through the guest of user "0".
    lacks_working_dir: bool

    @property
    def machine(self) -> Machine: ...

    @property
    def spec(self) -> ContainerSpec[Image]: ...

    @property
    def observer(self) -> Observer | None:
        """None if no program of ours runs on its host."""

    async def open_stream(self, user: str | None, *, stdio: bool = False) -> Stream:
        """Launch a guest in "/" and return at once; the session waits for its greeting.

        With `stdio`, pass the container no socket, if the engine has another way.
        """

    async def state(self) -> ContainerState:
        """Raises `EngineError` if the engine, node or job is gone: that is not a state."""

    async def raise_if_host_failed(self, *, signalled: bool = False) -> None:
        """Raise `EngineError` if the host has changed it under us, as by deleting its files.

        Asked after calls, so start no process. `signalled`: a signal has just ended one.
        """

    async def look_inside(self) -> Inside:
        """Start no process: the engine may be stuck on what there is to see."""

    async def wait(self) -> int:
        """Wait for the main process to exit, and give its code."""

    async def kill(self) -> None:
        """End all its processes, whatever its `restart` policy, and leave its files."""

    async def logs(self) -> str:
        """The end of what the main process printed, in whole lines. The core hides secrets."""

    async def access(self, user: str | None) -> Access:
        """Inspect asks at every sample's start, so start no process unless ports are published."""


class Gateway(Protocol):
    """What holds a sample's own networks, and its way out. Raises `EngineError` once it is lost."""

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        """Returns when the connections that are no longer allowed have ended."""

    async def record(self) -> SandboxRecord: ...


class Deployment(Protocol):
    """One sample's resources."""

    @property
    def gateway(self) -> Gateway | None:
        """None if its networks are not ours."""

    async def start(self, service: str) -> Container:
        """Called for independent services at the same moment."""

    async def fork(self, identity: Identity, services: Sequence[str]) -> "Deployment":
        """Another, with nothing started, that has a copy of its volumes and these services' files.

        They are of one moment: whatever runs here is paused meanwhile. A fork that has started
        nothing can be forked in turn. If it fails or is cancelled, it leaves nothing.
        """

    async def remove(self) -> None:
        """Remove all that was made, even by a `start` that failed or was cancelled. Repeatable."""

    async def keep(self) -> None:
        """Hand it over: it runs on after this process ends, and may be cleaned up before."""


@runtime_checkable
class Measurable(Protocol):
    """A container that has `stats`."""

    async def stats(self) -> Stats | None:
        """None if it has no cgroup of its own: the core then adds up its processes."""


@runtime_checkable
class Snapshotting(Protocol):
    """A container that can be saved. Its engine is a `SnapshotStore`."""

    async def snapshot(self, name: str, *, temporary: bool) -> Snapshot:
        """A temporary one is never listed, and does not outlive this process."""


@runtime_checkable
class Remote(Protocol):
    """An engine whose containers may all run on one other machine."""

    @property
    def server_cpus(self) -> int | None:
        """None if they run here."""


@runtime_checkable
class SnapshotStore(Protocol):
    async def snapshots(self) -> list[Snapshot]: ...

    async def delete_snapshot(self, name: str) -> None: ...
