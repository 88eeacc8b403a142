"""`Sandbox`: a sandbox for plain async Python."""

import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal, Self, overload

from .._channel.commands import Spawned
from .._channel.session import GuestSession
from .._core.deployed import DeployedSandbox, lacks, snapshot_store, stop_all
from .._core.sandbox import RunningSandbox, Status
from .._core.usage import usage_of
from .._errors import OutputLimitError
from .._loading.resolve import Resolved, Source, resolve
from .._model import endpoints
from .._model.arguments import (
    SandboxPath,
    as_bytes,
    as_limit,
    as_whole_number,
    make_command,
    sandbox_path,
)
from .._model.configs import BridgeConfig, ContainerConfig, PodmanConfig
from .._model.engine import Measurable, Stats
from .._model.images import Snapshot
from .._model.record import Change, SandboxRecord
from .._model.session import DEFAULT_OUTPUT_LIMIT, ExecResult, FileInfo, Session
from .._runtime.loop import call, clean_up
from .._runtime.memory import SURELY_FITS, free_memory
from .borrowed import BridgedSandbox
from .process import Process


class Sandbox:
    """A sandbox made from an image, a compose file, a Dockerfile, a config or a snapshot.

    Entering it starts it, and leaving removes it. Relative paths start at `working_dir`. A method
    that the provider lacks raises `UnsupportedError`. A child of `os.fork` can neither use nor stop
    its parent's sandboxes, but can start its own.
    """

    def __init__(self, config: Source | BridgeConfig | Resolved = None) -> None:
        kind = type(config) if isinstance(config, ContainerConfig) else PodmanConfig
        self._running: RunningSandbox = (
            BridgedSandbox(config)
            if isinstance(config, BridgeConfig)
            else DeployedSandbox(resolve(config, kind))
        )
        self._service = self._running.default

    @classmethod
    def _over(cls, running: RunningSandbox, service: str) -> Self:
        box = cls.__new__(cls)
        box._running, box._service = running, service
        return box

    def __repr__(self) -> str:
        return f"<Sandbox {self.id} {self.status}>"

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self, force_build: bool = False) -> None:
        """Does nothing if it is running. `force_build` builds its images again, with no cache.

        A failed start leaves nothing, and may be tried again. Cancelling a start stops the sandbox,
        unless another caller has started it too.
        """
        starting = self._running.start("force" if force_build else "auto")
        await call(starting, lambda _: self._running.withdraw())

    async def stop(self) -> None:
        """Remove all its services and what they hold. Repeatable, and not cut short.

        A stopped sandbox cannot start again.
        """
        await clean_up(self._running.stop())

    @property
    def id(self) -> str:
        """Its name in `dash-sandboxes ps`."""
        return self._running.identity.name

    @property
    def status(self) -> Status:
        """ "failed" if it could not start, or if its container has been seen to die."""
        return self._running.status(self._service)

    @property
    def is_running(self) -> bool:
        return self.status == "running"

    @property
    def working_dir(self) -> str:
        """Where commands run and relative paths start."""
        return self._session.working_dir

    @property
    def services(self) -> tuple[str, ...]:
        """The names of its running services, the default one first."""
        self._running.service(self._service)
        return tuple(self._running.services)

    def service(self, name: str) -> Self:
        """The same sandbox, with calls going to another of its services."""
        self._running.service(name)
        return self._over(self._running, name)

    async def exec(
        self,
        command: str | Sequence[SandboxPath],
        *,
        input: str | bytes | None = None,
        cwd: SandboxPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: float | None = None,
        truncate: bool | None = None,
        output_limit: int = DEFAULT_OUTPUT_LIMIT,
    ) -> ExecResult:
        """Run a string with /bin/sh, or a list as it is. A timeout or cancellation kills it.

        A missing program gives the code 127, a missing `cwd` 126, and signal N 128 + N. Background
        processes outlive the call. If one holds the output open, the call returns 2 s after the
        command exits, and later output is discarded.

        Each stream keeps its last `output_limit` bytes. `truncate` defaults to the config's.

        Raises:
            CommandTimeoutError: `timeout` seconds have passed. The process group gets TERM, and
                KILL within 5 s (1 s for a cancellation). The error has the output so far.
            OutputLimitError: A stream passed `output_limit`, and `truncate` is false.
            PermissionError: The user may not execute the program.
            SandboxLostError: The container has stopped, or the call was killed with its guest. If
                the container still runs, the next call works.
            EndpointError: A connection to an outside endpoint failed, during this command or since
                the last. It is not raised if the command succeeds and the endpoint has come back.
        """
        session = self._session
        made = make_command(
            session.working_dir,
            command,
            input=input,
            cwd=cwd,
            env=env,
            user=user,
            timeout=timeout,
            output_limit=output_limit,
        )
        result = await call(session.exec(made))
        if result.truncated and not (
            self._running.config.truncate if truncate is None else truncate
        ):
            raise OutputLimitError(
                f"The command printed more than {output_limit} bytes.",
                limit=output_limit,
                stdout=result.stdout,
                stderr=result.stderr,
            )
        return result

    async def spawn(
        self,
        command: str | Sequence[SandboxPath],
        *,
        cwd: SandboxPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        tty: bool = False,
    ) -> Process:
        """Start a command and return at once, with its streams open.

        With `tty` the command gets a terminal of its own, of 24 rows and 80 columns:

        - All output comes on `stdout`, with the echo of your input, CRLF and escape sequences.
        - Write the byte 3 for Ctrl-C, and 26 for Ctrl-Z. Unless the program reads key by key, Linux
          cuts a line at 4,095 bytes.
        - TERM is "xterm" where the sandbox sets none or "dumb". A value in `env` always wins.
        - If the sandbox has wrecked /dev/ptmx or used up the terminals, the process exits with 126.
          If others have used up the host's terminals, this raises `EngineError`.
        """
        session = self._guest_session("spawn")
        made = make_command(session.working_dir, command, cwd=cwd, env=env, user=user)

        async def undo(spawned: Spawned) -> None:
            spawned.cancel()

        return Process(await call(session.spawn(made, tty=bool(tty)), undo))

    async def forward(self, port: int) -> int:
        """A port on the host's 127.0.0.1 that leads to this TCP port inside, until `stop`.

        Any user of the host can connect, but the sandbox gains no way out. Asking again gives the
        same port, and a fork has none of its parent's.

        The server must listen on 127.0.0.1, ::1 or all addresses. Until it does, each connection is
        accepted and then reset, so wait for an answer and not for the connection. A service carries
        512 connections at once, or fewer under a low `ulimit -n`, and more wait their turn.

        Connections are also reset if the sandbox or its host has failed. Before you blame the
        server, call this again: it raises the error that says whose failure it is.
        """
        session = self._guest_session("forward")
        return await call(session.forward(as_whole_number("port", port, 1, 65535)))

    @overload
    async def read_file(
        self,
        path: SandboxPath,
        text: Literal[True] = True,
        *,
        user: str | None = None,
        limit: float | None = None,
    ) -> str: ...

    @overload
    async def read_file(
        self,
        path: SandboxPath,
        text: Literal[False],
        *,
        user: str | None = None,
        limit: float | None = None,
    ) -> bytes: ...

    async def read_file(
        self,
        path: SandboxPath,
        text: bool = True,
        *,
        user: str | None = None,
        limit: float | None = None,
    ) -> str | bytes:
        """Read a regular file. Text is strict UTF-8, with its line endings as they are.

        Raises `OutputLimitError` for a file of over `limit` bytes, or one that does not fit in the
        host's free memory.
        """
        most, copies = as_limit("limit", limit), 2 if text else 1
        data = await call(_read(self._session, self._path(path), user, most, copies))
        return data.decode() if text else data

    async def write_file(
        self,
        path: SandboxPath,
        contents: str | bytes,
        *,
        user: str | None = None,
        mode: int | None = None,
    ) -> None:
        """Makes the parent folders, and overwrites in place.

        Space is reserved first, so on most file systems a full disk keeps the old contents.
        """
        data = as_bytes(contents)
        await call(self._session.write_file(self._path(path), data, user=user, mode=mode))

    async def stat(self, path: SandboxPath, *, user: str | None = None) -> FileInfo:
        """Follows symlinks."""
        return await call(self._session.stat(self._path(path), user=user))

    async def list_dir(self, path: SandboxPath = ".", *, user: str | None = None) -> list[FileInfo]:
        """Sorted by name. Symlinks are reported as such."""
        return await call(self._session.list_dir(self._path(path), user=user))

    async def upload(
        self, local: str | os.PathLike[str], remote: SandboxPath, *, user: str | None = None
    ) -> None:
        """Copy a host file or folder so that it becomes `remote`.

        Modes, empty folders and symlinks are kept, but not owners, times or hard links. A folder
        merges into one that exists, which keeps its own mode. FIFOs, sockets and devices are left
        out with a warning.
        """
        session = self._guest_session("upload")
        await call(session.upload(Path(local).absolute(), self._path(remote), user=user))

    async def download(
        self, remote: SandboxPath, local: str | os.PathLike[str], *, user: str | None = None
    ) -> None:
        """The reverse of `upload`. It writes nowhere but at and below `local`.

        It drops set-id bits, and replaces a file only with a whole one. It has no size limit, and
        the symlinks that it copies may point anywhere.
        """
        session = self._guest_session("download")
        await call(session.download(self._path(remote), Path(local).absolute(), user=user))

    async def snapshot(self, name: str | None = None) -> Snapshot:
        """Save this service's root file system, but not its mounts or processes, until deleted.

        The snapshot is an image in Podman's store, which `podman` and `oci` can both start. It has
        the service's user and working directory, but not the config's variables, limits or
        endpoints. A file named ".wh.*" spoils it, since in an image that name marks a deletion.
        """
        return await call(self._deployed().snapshot(self._service, name, temporary=False))

    async def fork(self) -> Self:
        """A running sandbox with a copy of each service's root file system, and of the volumes.

        It has the parent's config and current allow-list, and an empty record. It has none of the
        parent's processes or tmpfs mounts, so main processes start afresh. Bind mounts, and volumes
        that are external or have a fixed `name`, a `type` or a `device`, are shared.

        On `oci` and Apptainer the copy keeps hard links and extended attributes. On Podman it is an
        image, with the limits of a `snapshot`. Once that image has 100 layers, the next fork copies
        all of it.
        """
        return (await self.forks(1))[0]

    async def forks(self, n: int) -> list[Self]:
        """`n` forks of one moment, for which this one is paused once. All start, or none does.

        New calls wait during the pause, which counts toward no timeout. A container with no cgroup
        is paused with SIGSTOP, which a debugger inside can notice. If its processes do not stop
        within 2 s, it is copied with a warning. A remote Podman pauses only one that has a cgroup.
        """
        if operator.index(n) < 0:
            raise ValueError(f"Cannot make {n} forks: give a number that is not negative.")
        made = await call(self._deployed("forks").forks(n), stop_all)
        return [self._over(each, self._service) for each in made]

    async def stats(self) -> Stats:
        """What this service uses now.

        Without a cgroup, the figures are sums over its processes, in which shared pages count more
        than once, and `memory_limit_bytes` is None.
        """
        started = self._running.service(self._service)
        if not isinstance(started.container, Measurable):
            raise lacks(self._running.config.provider, "stats")
        return await cgroup_stats(self) or await call(usage_of(started.session))

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        """Replace the allow-list of all its services, and end the connections that it forbids.

        Raises `UnsupportedError` unless the sandbox started with a list that is enforced.
        """
        await call(self._running.set_allowed_hosts(hosts))

    async def record(self) -> SandboxRecord:
        """What its services have used, reached and been refused. It can be read after `stop`.

        A service that has ended keeps the figures that were last read, so a set-up job may have
        none. One that died of its memory limit has that limit as its peak. After `stop`,
        `disk_bytes` is None if it took over 10 s to measure.
        """
        return await call(self._running.record())

    async def changes(self) -> list[Change]:
        """Where this service's files and volumes differ from its image, as the host sees them.

        The list is sorted by path, and has every path in an added or deleted folder. A folder has
        not changed because something in it has. Our mount points, a working directory that we made,
        and the mode and owner of "/" and of a volume's top folder are left out. A fork is compared
        with the task's image, so it has its parent's changes.

        Raises `OutputLimitError` for a list of over 64 MiB, which an agent can bring about, and
        `UnsupportedError` if Podman is remote or its store is neither overlay nor vfs.
        """
        return await call(self._deployed("changes").changes(self._service))

    def resolve_outside_endpoint(self, url: str) -> str:
        """How the sandbox writes a URL on one of its config's `endpoints`.

        Each endpoint has a port from 61000 up on the default service's loopback, which carries TCP
        for any scheme. A host name is kept and leads to loopback, so certificates still match. 256
        connections are carried at once, and more wait. If a server hangs up first, we make one
        empty connection when the command ends, to see that the server is still up.
        """
        config = self._running.config
        offered = config.endpoints if isinstance(config, ContainerConfig) else ()
        return endpoints.inside_url(offered, url)

    @staticmethod
    async def list_snapshots() -> list[Snapshot]:
        """All the snapshots in Podman's store, the oldest first."""
        store = await call(snapshot_store(PodmanConfig()))
        return await call(store.snapshots())

    @staticmethod
    async def delete_snapshot(snapshot: Snapshot | str) -> None:
        """Takes a snapshot or its name. Raises `ImageError` if it is unknown or in use."""
        store = await call(snapshot_store(PodmanConfig()))
        await call(store.delete_snapshot(snapshot if isinstance(snapshot, str) else snapshot.name))

    @property
    def _session(self) -> Session:
        return self._running.service(self._service).session

    def _deployed(self, feature: str = "snapshots") -> DeployedSandbox:
        self._running.service(self._service)
        if not isinstance(self._running, DeployedSandbox):
            raise lacks(self._running.config.provider, feature)
        return self._running

    def _guest_session(self, feature: str) -> GuestSession:
        session = self._session
        if not isinstance(session, GuestSession):
            remedy = "Use exec, read_file and write_file."
            raise lacks(self._running.config.provider, feature, remedy)
        return session

    def _path(self, path: SandboxPath) -> str:
        return sandbox_path(self._session.working_dir, path)


async def temporary_snapshot(box: Sandbox) -> Snapshot:
    """One that is never listed, and goes when this process does."""
    return await call(box._deployed().snapshot(box._service, None, temporary=True))


async def cgroup_stats(box: Sandbox) -> Stats | None:
    """None unless its engine measures it by a cgroup of its own."""
    container = box._running.service(box._service).container
    return await call(container.stats()) if isinstance(container, Measurable) else None


async def _read(session: Session, path: str, user: str | None, limit: int, copies: int) -> bytes:
    """Whatever the limit, `copies` of a file must fit in memory. A sparse one can be any size."""
    try:
        return await session.read_file(path, user=user, limit=min(limit, SURELY_FITS))
    except OutputLimitError:
        if limit <= SURELY_FITS:
            raise
    room = free_memory() * 7 // 8 // copies  # a growing buffer takes up to an eighth more
    try:
        return await session.read_file(path, user=user, limit=min(limit, room))
    except OutputLimitError:
        if limit <= room:
            raise
        raise OutputLimitError(
            f"{path} does not fit in this host's free memory, which has room for {room} bytes.",
            remedy="Use download(), or read a part of it with a command.",
            limit=room,
        ) from None
