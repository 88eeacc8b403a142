"""`Sandbox`: a sandbox for plain async Python."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, overload

from .._channel.session import GuestSession
from .._engines import Snapshot, Stats, open_engine
from .._errors import OutputLimitError, UnsupportedError
from .._loading.resolve import Resolved, Source, resolve
from .._model import endpoints
from .._model.arguments import SandboxPath, as_bytes, make_command, output_text, sandbox_path
from .._model.configs import BridgeConfig, ContainerConfig, PodmanConfig
from .._model.session import DEFAULT_OUTPUT_LIMIT, FileInfo, Session
from .._runtime.loop import background, call
from .life import Life, Status
from .process import Process


@dataclass(frozen=True, repr=False)
class ExecResult:
    """`truncated` says that a stream passed the limit, and only its tail is here."""

    returncode: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool = False

    @property
    def success(self) -> bool:
        return self.returncode == 0

    @property
    def stdout(self) -> str:
        return output_text(self.stdout_bytes, truncated=self.truncated)

    @property
    def stderr(self) -> str:
        return output_text(self.stderr_bytes, truncated=self.truncated)

    def __repr__(self) -> str:
        return f"ExecResult({self.returncode}, stdout={self.stdout!r}, stderr={self.stderr!r})"


class Sandbox:
    """A sandbox made from an image, a compose file, a Dockerfile, a config or a snapshot.

    Entering it starts it, and leaving removes it. Relative paths start at `working_dir`.
    """

    def __init__(self, config: Source | BridgeConfig | Resolved = None) -> None:
        kind = type(config) if isinstance(config, ContainerConfig) else PodmanConfig
        self._life = Life(config if isinstance(config, BridgeConfig) else resolve(config, kind))
        self._service = self._life.default

    @classmethod
    def _over(cls, life: Life, service: str) -> Self:
        box = cls.__new__(cls)
        box._life, box._service = life, service
        return box

    def __repr__(self) -> str:
        return f"<Sandbox {self.id} {self.status}>"

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()

    async def start(self, force_build: bool = False) -> None:
        """Does nothing if it is running. `force_build` builds its images again, with no cache."""
        if self._life.status != "running":  # else a cancellation would stop it
            await call(self._life.start(force_build), lambda _: background(self._life.stop()))

    async def stop(self) -> None:
        """Remove all its services and what they hold. Repeatable, and not cut short."""
        await call(self._life.stop())

    @property
    def id(self) -> str:
        """Its name in `dash-sandboxes ps`."""
        return self._life.id

    @property
    def status(self) -> Status:
        """ "failed" if it could not start, or if its container has been seen to die."""
        session = self._life.sessions.get(self._service)
        died = isinstance(session, GuestSession) and session.container_died
        return "failed" if died and self._life.status == "running" else self._life.status

    @property
    def is_running(self) -> bool:
        return self.status == "running"

    @property
    def working_dir(self) -> str:
        return self._session.working_dir

    @property
    def services(self) -> tuple[str, ...]:
        """The names of its running services, the default one first."""
        self._life.session(self._service)
        return tuple(self._life.sessions)

    def service(self, name: str) -> Self:
        """The same sandbox, with calls going to another of its services."""
        self._life.session(name)
        return self._over(self._life, name)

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

        Output past `output_limit` bytes a stream is cut to its tail, or without `truncate` raises.
        """
        if output_limit < 0:
            raise ValueError("output_limit cannot be negative.")
        session = self._session
        done = await call(
            session.exec(
                make_command(
                    session.working_dir,
                    command,
                    input=input,
                    cwd=cwd,
                    env=env,
                    user=user,
                    timeout=timeout,
                    output_limit=output_limit,
                )
            )
        )
        result = ExecResult(done.returncode, done.stdout, done.stderr, done.truncated)
        if done.truncated and not (self._life.config.truncate if truncate is None else truncate):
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
    ) -> Process:
        """Start a command and return at once, with its streams open."""
        session = self._guest_session("spawn")
        made = make_command(session.working_dir, command, cwd=cwd, env=env, user=user)
        return Process(await call(session.spawn(made), lambda spawned: spawned.result.cancel()))

    @overload
    async def read_file(
        self,
        path: SandboxPath,
        text: Literal[True] = True,
        *,
        user: str | None = None,
        limit: int | None = None,
    ) -> str: ...

    @overload
    async def read_file(
        self,
        path: SandboxPath,
        text: Literal[False],
        *,
        user: str | None = None,
        limit: int | None = None,
    ) -> bytes: ...

    async def read_file(
        self,
        path: SandboxPath,
        text: bool = True,
        *,
        user: str | None = None,
        limit: int | None = None,
    ) -> str | bytes:
        """Text is strict UTF-8, with its line endings as they are."""
        data = await call(self._session.read_file(self._path(path), user=user, limit=limit))
        return data.decode() if text else data

    async def write_file(
        self,
        path: SandboxPath,
        contents: str | bytes,
        *,
        user: str | None = None,
        mode: int | None = None,
    ) -> None:
        """Makes the parent folders, and overwrites in place."""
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
        """Copy a host file or folder so that it becomes `remote`. Folders are merged."""
        session = self._guest_session("upload")
        await call(session.upload(Path(local).absolute(), self._path(remote), user=user))

    async def download(
        self, remote: SandboxPath, local: str | os.PathLike[str], *, user: str | None = None
    ) -> None:
        """The reverse of `upload`. It writes nowhere but at and below `local`."""
        session = self._guest_session("download")
        await call(session.download(self._path(remote), Path(local).absolute(), user=user))

    async def snapshot(self, name: str | None = None) -> Snapshot:
        """Save this service's root file system, but not its mounts or processes, until deleted."""
        return await call(self._life.snapshot(self._service, name, temporary=False))

    async def fork(self) -> Self:
        """A running sandbox with a copy of each service's root file system."""
        twin = await call(self._life.fork(), lambda life: background(life.stop()))
        return self._over(twin, self._service)

    async def stats(self) -> Stats:
        return await call(self._life.container(self._service, "stats").stats())

    def resolve_outside_endpoint(self, url: str) -> str:
        """How the sandbox writes a URL on one of its config's `endpoints`."""
        config = self._life.config
        return endpoints.inside_url(
            () if isinstance(config, BridgeConfig) else config.endpoints, url
        )

    @staticmethod
    async def list_snapshots() -> list[Snapshot]:
        engine = await call(open_engine(PodmanConfig()))
        return await call(engine.snapshots())

    @staticmethod
    async def delete_snapshot(snapshot: Snapshot | str) -> None:
        engine = await call(open_engine(PodmanConfig()))
        await call(engine.delete_snapshot(snapshot if isinstance(snapshot, str) else snapshot.name))

    @property
    def _session(self) -> Session:
        return self._life.session(self._service)

    def _guest_session(self, feature: str) -> GuestSession:
        session = self._session
        if not isinstance(session, GuestSession):
            raise UnsupportedError(
                f"The {self._life.config.provider} sandbox has no {feature}.",
                remedy="Use exec, read_file and write_file.",
            )
        return session

    def _path(self, path: SandboxPath) -> str:
        return sandbox_path(self._session.working_dir, path)


async def temporary_snapshot(box: Sandbox) -> Snapshot:
    """One that is never listed, and goes when this process does."""
    return await call(box._life.snapshot(box._service, None, temporary=True))
