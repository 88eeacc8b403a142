"""`SyncSandbox`: `Sandbox` for code that does not await."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, overload

from .._core.sandbox import Status
from .._loading.resolve import Resolved, Source
from .._model.arguments import SandboxPath
from .._model.configs import BridgeConfig
from .._model.images import Snapshot
from .._model.session import Session
from .._runtime.loop import call_sync, clean_up_sync
from .blocking import Blocking, blocking
from .process import SyncProcess
from .sandbox import Sandbox


class SyncSandbox(Blocking[Sandbox]):
    """`Sandbox`, with methods that block. It works from any thread, and inside a running loop.

    `help(Sandbox)` describes every method.
    """

    def __init__(self, config: Source | BridgeConfig | Resolved = None) -> None:
        self._async = Sandbox(config)

    @classmethod
    def _over(cls, box: Sandbox) -> Self:
        blocking_box = cls.__new__(cls)
        blocking_box._async = box
        return blocking_box

    def __repr__(self) -> str:
        return f"<SyncSandbox {self.id} {self.status}>"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Remove all its services and what they hold. Repeatable, and safe in a `__del__`."""
        clean_up_sync(self._async.stop)

    start = blocking(Sandbox.start)
    exec = blocking(Sandbox.exec)
    forward = blocking(Sandbox.forward)
    write_file = blocking(Sandbox.write_file)
    stat = blocking(Sandbox.stat)
    list_dir = blocking(Sandbox.list_dir)
    upload = blocking(Sandbox.upload)
    download = blocking(Sandbox.download)
    snapshot = blocking(Sandbox.snapshot)
    stats = blocking(Sandbox.stats)
    set_allowed_hosts = blocking(Sandbox.set_allowed_hosts)
    record = blocking(Sandbox.record)
    changes = blocking(Sandbox.changes)

    if TYPE_CHECKING:  # overloads do not pass through `blocking`

        @overload
        def read_file(self, path: SandboxPath, text: Literal[True] = True, **_: Any) -> str: ...
        @overload
        def read_file(self, path: SandboxPath, text: Literal[False], **_: Any) -> bytes: ...
        def read_file(self, path: SandboxPath, text: bool = True, **_: Any) -> str | bytes: ...

    else:
        read_file = blocking(Sandbox.read_file)

    @property
    def id(self) -> str:
        return self._async.id

    @property
    def status(self) -> Status:
        return self._async.status

    @property
    def is_running(self) -> bool:
        return self._async.is_running

    @property
    def working_dir(self) -> str:
        return self._async.working_dir

    @property
    def services(self) -> tuple[str, ...]:
        return self._async.services

    def service(self, name: str) -> Self:
        return self._over(self._async.service(name))

    def spawn(
        self,
        command: str | Sequence[SandboxPath],
        *,
        cwd: SandboxPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        tty: bool = False,
    ) -> SyncProcess:
        spawning = self._async.spawn(command, cwd=cwd, env=env, user=user, tty=tty)
        return SyncProcess(call_sync(spawning))

    def fork(self) -> Self:
        return self.forks(1)[0]

    def forks(self, n: int) -> list[Self]:
        return [self._over(each) for each in call_sync(self._async.forks(n))]

    def resolve_outside_endpoint(self, url: str) -> str:
        return self._async.resolve_outside_endpoint(url)

    @staticmethod
    def list_snapshots() -> list[Snapshot]:
        return call_sync(Sandbox.list_snapshots())

    @staticmethod
    def delete_snapshot(snapshot: Snapshot | str) -> None:
        call_sync(Sandbox.delete_snapshot(snapshot))

    @property
    def _session(self) -> Session:
        return self._async._session
