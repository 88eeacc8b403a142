"""A core's named environments, each a container of its own, and their snapshots."""

import asyncio
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from .._core.deployed import snapshot_store
from .._errors import SandboxError
from .._library import temporary_snapshot
from .._model.images import Snapshot
from .._runtime.logs import logger
from .._runtime.tasks import Tasks, finish_all, shielded
from ._detached import Detached
from ._folder import Folder
from ._launcher import Launcher
from ._policy import SandboxToolPolicy
from ._refusals import Refusal, quoted


def stop_snapshot(name: str) -> str:
    """No name that an agent can choose holds an "@"."""
    return f"{name}@stop"


@dataclass(eq=False)
class Environment:
    name: str
    folder: Folder
    running: bool = True
    detached: list[Detached] = field(default_factory=list)
    tasks: Tasks = field(default_factory=Tasks)
    calls: set[asyncio.Future[None]] = field(default_factory=set)
    spawning: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def end(self) -> None:
        self.running = False
        await self.tasks.close()
        await self.folder.box.stop()


class Environments:
    def __init__(self, launcher: Launcher, policy: SandboxToolPolicy) -> None:
        self.by_name: dict[str, Environment] = {}
        self.snapshots: dict[str, Snapshot] = {}
        self._launcher = launcher
        self._policy = policy
        # An image cannot go while a container or a later image rests on it, so all go at the end.
        self._images: list[Snapshot] = []
        # Starts, stops and snapshots take turns, so that names and caps hold under parallel calls.
        self._changing = asyncio.Lock()

    def running(self) -> list[Environment]:
        return [each for each in self.by_name.values() if each.running]

    @contextlib.contextmanager
    def use(self, name: str) -> Iterator[Environment]:
        """Hold off a stop, so that its snapshot has all that this call did."""
        environment = self._running(name)
        call = asyncio.get_running_loop().create_future()
        environment.calls.add(call)
        try:
            yield environment
        finally:
            environment.calls.remove(call)
            call.set_result(None)

    async def create(self, name: str, snapshot: str | None) -> str | None:
        """Start an environment, and give the name of the snapshot that it came from."""
        async with self._changing:
            if name in self.by_name:
                if self.by_name[name].running:
                    raise Refusal("already_exists", f"{quoted(name)} is running already.")
                snapshot = snapshot or stop_snapshot(name)
            if snapshot and snapshot not in self.snapshots:
                raise Refusal("unknown_snapshot", f"No snapshot is named {quoted(snapshot)}.")
            self._check_room()
            await self._start(name, self.snapshots[snapshot] if snapshot else None)
            return snapshot

    async def fork(self, source: str, child: str) -> None:
        async with self._changing:
            parent = self._known(source)
            if child in self.by_name:
                raise Refusal("already_exists", f"{quoted(child)} exists already.")
            self._check_room()
            if parent.running:
                await self._start(child, await self._save(parent))
            else:
                await self._start(child, self.snapshots[stop_snapshot(source)])

    async def snapshot(self, name: str, snapshot: str) -> None:
        async with self._changing:
            environment = self._running(name)
            if snapshot in self.snapshots:
                raise Refusal("already_exists", f"The snapshot {quoted(snapshot)} exists already.")
            limit = self._policy.max_snapshots
            if sum("@" not in each for each in self.snapshots) >= limit:
                raise Refusal("too_many_snapshots", f"The policy allows {limit} snapshots.")
            self.snapshots[snapshot] = await self._save(environment)

    async def stop(self, name: str) -> str:
        """Snapshot an environment, remove its container, and give the snapshot's name."""
        async with self._changing:
            environment = self._running(name)
            environment.running = False
            try:
                if environment.calls:
                    await asyncio.wait(environment.calls)
                self.snapshots[stop_snapshot(name)] = await self._save(environment)
            except BaseException:
                environment.running = True
                raise
            await shielded(environment.end())
            return stop_snapshot(name)

    async def close(self) -> None:
        await finish_all(*(each.end() for each in self.by_name.values()))
        while self._images:
            store = await snapshot_store(self._launcher.config)
            try:
                await store.delete_snapshot(self._images.pop().name)
            except SandboxError as error:
                logger.warning("A snapshot stays until this process ends. %s", error)

    def _known(self, name: str) -> Environment:
        if name not in self.by_name:
            raise Refusal("unknown_environment", f"No environment is named {quoted(name)}.")
        return self.by_name[name]

    def _running(self, name: str) -> Environment:
        environment = self._known(name)
        if not environment.running:
            raise Refusal(
                "environment_stopped",
                f"{quoted(name)} is stopped. Create it again to bring it back with its files.",
            )
        return environment

    def _check_room(self) -> None:
        limit = self._policy.max_environments
        if len(self.running()) >= limit:
            raise Refusal(
                "too_many_environments", f"The policy allows {limit} running environments."
            )

    async def _start(self, name: str, snapshot: Snapshot | None) -> None:
        self.by_name[name] = Environment(name, await self._launcher.environment(snapshot))

    async def _save(self, environment: Environment) -> Snapshot:
        async with environment.folder.writing:
            self._images.append(await temporary_snapshot(environment.folder.box))
        return self._images[-1]
