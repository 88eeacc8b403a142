"""What all the providers share: Inspect's calls over a `Sandbox`, and its lifecycle over a pool.

Inspect imports every provider at its start, so the core is imported only where it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, overload

from inspect_ai.log import transcript
from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
)

from .._errors import EngineError, OutputLimitError
from .._model.arguments import sandbox_path
from .._model.record import EVENT_SOURCE, as_stored
from .._runtime.loop import call, clean_up
from .._runtime.tracebacks import briefly
from .failures import as_inspect_expects

if TYPE_CHECKING:
    from .._core.pool import Pool
    from .._core.sandbox import RunningSandbox
    from .._library import Sandbox
    from .._model.record import Change, SandboxRecord
    from .run import EvalRun


def this_run() -> EvalRun:
    from .run import EvalRun

    return EvalRun.current()


class Environment(SandboxEnvironment):
    """One service of a running sandbox."""

    _pool: Pool | None = None

    def __init__(self, running: RunningSandbox, service: str) -> None:
        from .._library import Sandbox

        super().__init__()
        self._running, self._service = running, service
        self._box = Sandbox._over(running, service)

    @classmethod
    async def _start_sample(
        cls, pool: Pool, make: Callable[[], RunningSandbox]
    ) -> dict[str, SandboxEnvironment]:
        running = await this_run().start(pool, make)

        def serving(service: str) -> Environment:
            environment = cls.__new__(cls)  # the Podman provider's constructor attaches
            Environment.__init__(environment, running, service)
            environment._pool = pool
            return environment

        return {service: serving(service) for service in running.services}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        ours = [each.as_type(cls) for each in environments.values()]
        for running, pool in {each._running: each._pool for each in ours}.items():
            if pool:
                with briefly():
                    await _release(running, pool)

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
        *,
        truncate: bool | None = None,
    ) -> ExecResult[str]:
        """Output past Inspect's limit is cut to its tail, unless `truncate` or the config says no.

        A command runs at most once and takes no host process, so the two before it do nothing.
        """
        with as_inspect_expects():
            try:
                done = await (await self._started()).exec(
                    list(cmd),
                    input=input,
                    cwd=cwd,
                    env=env,
                    user=user,
                    timeout=timeout or None,
                    truncate=truncate,
                    output_limit=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
                )
            except OutputLimitError as error:
                limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
                raise OutputLimitExceededError(limit, error.stdout + error.stderr) from None
        return ExecResult(done.success, done.returncode, done.stdout, done.stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        with as_inspect_expects():
            await (await self._started()).write_file(file, contents, user=_named(user))

    @overload
    async def read_file(
        self, file: str, text: Literal[True] = True, *, user: str | None = None
    ) -> str: ...

    @overload
    async def read_file(
        self, file: str, text: Literal[False], *, user: str | None = None
    ) -> bytes: ...

    async def read_file(
        self, file: str, text: bool = True, *, user: str | None = None
    ) -> str | bytes:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with as_inspect_expects():
            # Not the library's, whose limit by the host's memory would be scored as the model's.
            session = (await self._started())._session
            path = sandbox_path(session.working_dir, file)
            data = await call(session.read_file(path, user=_named(user), limit=limit))
        return data.decode() if text else data

    async def set_allowed_hosts(self, hosts: Sequence[str]) -> None:
        """Replace the sample's allow-list, and end the connections that it forbids."""
        with briefly(EngineError):
            await (await self._started()).set_allowed_hosts(hosts)

    async def record(self) -> SandboxRecord:
        """What the sample's services have used, reached and been refused."""
        with briefly(EngineError):
            return await (await self._started()).record()

    async def changes(self) -> list[Change]:
        """Where this service's files and volumes differ from its image, as the host sees them."""
        with briefly(EngineError):
            return await (await self._started()).changes()

    def default_polling_interval(self) -> float:
        return 0.2

    async def _started(self) -> Sandbox:
        return self._box


async def _release(running: RunningSandbox, pool: Pool) -> None:
    try:
        if record := await clean_up(running.record_for_log()):
            transcript().info(as_stored(record), source=EVENT_SOURCE)
    finally:
        await clean_up(pool.release(running))


def _named(user: str | None) -> str | None:
    if user == "":
        raise SandboxUserUnsupportedError("The user is empty: name one, or pass None.")
    return user
