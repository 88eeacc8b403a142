"""One sandbox, from its start to its removal. Every front holds one of these."""

import asyncio
import functools
import os
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from .._channel.session import GuestSession
from .._errors import ConfigError, NotRunningError, SandboxError, UnsupportedError, host_errors
from .._model.configs import BaseConfig
from .._model.endpoints import Tunnel
from .._model.engine import BuildMode, Container, Identity
from .._model.record import SandboxRecord
from .._model.session import Session
from .._runtime.logs import logger
from .._runtime.once import Once
from .._runtime.redact import hiding
from .._runtime.tasks import Tasks, finish_all, shielded
from .blame import Blame
from .recorder import Recorder, without_secrets
from .store import StoreUse

Status = Literal["created", "starting", "running", "stopped", "failed"]


def unique_name(prefix: str) -> str:
    """In the shape of the names that Inspect's Docker provider gives its projects."""
    safe = re.sub(r"[^a-z0-9_]+", "-", prefix.lower()).strip("-_") or "sandbox"
    return f"{safe}-i{secrets.token_hex(8)}"


@dataclass(frozen=True)
class StartedService:
    session: Session
    # Behind the Stella bridge we see no container, and the harness says what became of it.
    container: Container | None = None
    blame: Blame | None = None


class RunningSandbox(ABC):
    """A subclass says how its services are had and given up. The state is all here."""

    default = "default"
    # It holds nothing of the host's that another sample's sandbox might need or see.
    is_self_contained = False
    # No other sample can have it while its sessions are open.
    is_exclusive = False

    def __init__(self, config: BaseConfig, identity: Identity | None = None) -> None:
        self.config = config
        self.identity = identity or Identity(name=unique_name("dash"))
        self.services: dict[str, StartedService] = {}
        self._state: Status = "created"
        self._pid = os.getpid()
        self._secrets: Sequence[tuple[str, str]] = ()
        self._sessions: list[Session] = []
        self._store = StoreUse()
        self._blames: list[Blame] = []
        self._recorder = self._new_recorder()
        self._tasks = Tasks()
        self._starting = Once[None](self._tasks, remember=False)
        self._stopping = Once[None]()
        # The callers of `start` that have not been cancelled. The last to be takes it with them.
        self._claims = 0

    @abstractmethod
    async def _open(self, build: BuildMode) -> dict[str, StartedService]:
        """The services, the default first. Each session is from `_connect`, or in `_sessions`."""

    async def _give_up(self, *, keep: bool) -> None:  # noqa: B027 - some own nothing but sessions
        """Remove or hand over what `_open` made, however far it came. Repeatable."""

    async def wait_for_images(self) -> None:  # noqa: B027 - some have none
        """Before it takes a place that a sample whose images are there could use."""

    def is_stand_in_for(self, other: "RunningSandbox") -> bool:
        """Whether this one shows that `other` can start early and still be like a fresh one."""
        return False

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        raise UnsupportedError(
            "This sandbox's network is not ours to filter.",
            remedy="Start one with `allow_hosts` in its config.",
        )

    async def record(self) -> SandboxRecord:
        if self._state == "stopped" and self._recorder.last:
            return self._recorder.last
        self.service(self.default)
        return await self._recorder.now()

    async def record_for_log(self) -> SandboxRecord:
        """Once its work has ended. It never fails."""
        return without_secrets(await self._recorder.at_last(), self._secrets)

    async def _connections(self) -> SandboxRecord:
        return SandboxRecord(name=self.identity.name)

    def _new_recorder(self) -> Recorder:
        return Recorder(self.identity.name, self.default, self._blames, self._connections)

    def status(self, service: str) -> Status:
        started = self.services.get(service)
        has_died = started and started.blame and started.blame.container_died
        return "failed" if has_died and self._state == "running" else self._state

    def service(self, name: str) -> StartedService:
        if self._state != "running" or self._pid != os.getpid():
            raise self._not_running()
        if name not in self.services:
            raise ConfigError(
                f"There is no running service named {name!r}.",
                remedy=f"The services are: {', '.join(self.services)}.",
            )
        return self.services[name]

    async def start(self, build: BuildMode = "auto") -> None:
        """If it fails, it leaves nothing and may be tried again."""
        if self._state == "stopped":
            raise self._not_running()
        if self._state in ("created", "failed"):
            self._state, self._pid = "starting", os.getpid()
        self._claims += 1
        try:
            if self._state == "starting":
                await self._starting.get(None, functools.partial(self._start, build))
        except asyncio.CancelledError:
            await self.withdraw()
            raise
        except BaseException:
            self._claims -= 1
            raise

    async def withdraw(self) -> None:
        """For a caller of `start` that was cancelled. Others who called it keep their sandbox."""
        self._claims -= 1
        if not self._claims:
            await self.stop()

    async def stop(self, *, keep: bool = False) -> None:
        """Repeatable, and not cut short. With `keep`, its containers run on without us."""
        if self._pid == os.getpid():  # a forked child must leave its parent's sandbox alone
            self._state = "stopped"
            await shielded(self._stopping.get(None, functools.partial(self._stop, keep)))

    async def close_sessions(self) -> None:
        """End all calls, ahead of a removal that may be long in coming."""
        self._store.leave()
        await finish_all(*(session.close() for session in self._sessions))

    def _connect(
        self, container: Container, tunnels: Sequence[Tunnel] = (), service: str | None = None
    ) -> tuple[GuestSession, Blame]:
        meter = self._recorder.meter(service or self.default, container)
        blame = Blame(container, self._secrets, self._store, self._blames, meter)
        self._blames.append(blame)
        session = GuestSession(container, blame, tunnels=tunnels)
        self._sessions.append(session)
        self._store.services.append(session)
        return session, blame

    async def _start(self, build: BuildMode) -> None:
        outcome: Status = "failed"
        self._store, self._blames = StoreUse(), []  # an earlier try may have left its own
        self._recorder = self._new_recorder()
        try:
            with hiding(self._secrets), host_errors("start the sandbox"):
                self.services = await self._open(build)
                await self._recorder.begin()
            outcome = "running"
        except BaseException:
            try:
                await shielded(self._end(keep=False))
            except SandboxError as error:  # it must not hide why the start failed
                logger.warning("%s", error)
            raise
        finally:
            if self._state == "starting":
                self._state = outcome

    async def _stop(self, keep: bool) -> None:
        await self._tasks.close()
        await self._end(keep=keep, records=bool(self.services) and not keep)

    async def _end(self, *, keep: bool, records: bool = False) -> None:
        with hiding(self._secrets), host_errors("remove the sandbox"):
            try:
                await self._recorder.close()
                if records:  # first, since a guest takes the count of its time with it
                    await self._recorder.at_last()
                await self.close_sessions()
            finally:
                await self._give_up(keep=keep)

    def _not_running(self) -> NotRunningError:
        if self._state == "stopped":
            return NotRunningError("The sandbox has been stopped.", remedy="Make a new one.")
        if self._state == "running":
            return NotRunningError(
                "The sandbox belongs to the process that started it.",
                remedy="Start another after the fork.",
            )
        return NotRunningError(
            "The sandbox has not started.", remedy="Enter it with `with`, or call start()."
        )


class HasSession(Protocol):
    """A `Sandbox` or a `SyncSandbox`."""

    @property
    def _session(self) -> Session: ...


def session_of(box: HasSession) -> Session:
    """For our own fronts, which work below the library."""
    return box._session
