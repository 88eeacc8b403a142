"""What the providers share: Inspect's calls over a `Session`, and its lifecycle over an engine."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxUserUnsupportedError,
)

from .._errors import EngineError, SandboxLostError, UnsupportedError
from .._loading.file_names import CONFIG_FILES
from .._model.arguments import as_bytes, make_command, output_text, sandbox_path
from .._runtime.loop import call
from .failures import as_inspect_expects
from .private_names import HostMapping, PortMapping
from .replaced_config import warn_if_task_config_is_replaced

if TYPE_CHECKING:
    from .._engines import Container
    from .._model.configs import ContainerConfig
    from .._model.session import Session
    from .run import Run, Sample

_PORT_PROTOCOLS: tuple[Literal["tcp", "udp"], ...] = ("tcp", "udp")


class SessionEnvironment(SandboxEnvironment):
    def __init__(self, session: Session, *, truncate: bool = True) -> None:
        super().__init__()
        self._session = session
        self._truncate = truncate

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
    ) -> ExecResult[str]:
        """A command runs at most once and takes no host process, so the last two do nothing."""
        command = make_command(
            self._session.working_dir,
            list(cmd),
            input=input,
            cwd=cwd,
            env=env,
            user=user,
            timeout=timeout or None,
            output_limit=SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE,
        )
        with as_inspect_expects():
            done = await call(self._session.exec(command))
        stdout = output_text(done.stdout, truncated=done.truncated)
        stderr = output_text(done.stderr, truncated=done.truncated)
        if done.truncated and not self._truncate:
            limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE_STR
            raise OutputLimitExceededError(limit_str=limit, truncated_output=stdout + stderr)
        return ExecResult(done.returncode == 0, done.returncode, stdout, stderr)

    async def write_file(
        self, file: str, contents: str | bytes, *, user: str | None = None
    ) -> None:
        path, data = self._file(file, user), as_bytes(contents)
        with as_inspect_expects():
            await call(self._session.write_file(path, data, user=user))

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
        path, limit = self._file(file, user), SandboxEnvironmentLimits.MAX_READ_FILE_SIZE
        with as_inspect_expects():
            data = await call(self._session.read_file(path, user=user, limit=limit))
        return data.decode() if text else data

    def default_polling_interval(self) -> float:
        return 0.2

    def _file(self, file: str, user: str | None) -> str:
        if user == "":
            raise SandboxUserUnsupportedError("The user is empty: name one, or pass None.")
        return sandbox_path(self._session.working_dir, file)


def _this_run() -> Run:
    from .run import Run

    return Run.current()


class ContainerEnvironment(SessionEnvironment):
    """A provider over an engine. A subclass names its config class, and that names the engine."""

    config_type: ClassVar[type[ContainerConfig]]

    _container: Container
    _sample: Sample | None = None

    @classmethod
    def config_files(cls) -> list[str]:
        warn_if_task_config_is_replaced(cls.config_type.provider)
        return list(CONFIG_FILES)

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> ContainerConfig:
        return cls.config_type.model_validate(config)

    @classmethod
    def default_concurrency(cls) -> int | None:
        """None, because under any limit Inspect delays each sample by up to a second.

        Inspect asks only when the user set no `max_sandboxes`; we then apply Docker's limit.
        """
        _this_run().limit_sandboxes(cls.config_type.provider)
        return None

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        await _this_run().prepare(cls.config_type, config)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        sample = await _this_run().start_sample(cls.config_type, task_name, config, metadata)
        return {name: cls._serving(sample, name) for name in sample.project.services}

    @classmethod
    def _serving(cls, sample: Sample, service: str) -> Self:
        started, environment = sample.project.services[service], cls.__new__(cls)
        truncate = sample.project.resolved.config.truncate
        SessionEnvironment.__init__(environment, started.session, truncate=truncate)
        environment._container, environment._sample = started.container, sample
        return environment

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for sample in {each.as_type(cls)._sample for each in environments.values()}:
            if sample:
                await sample.end()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        await _this_run().finish(cls.config_type.provider, cleanup=cleanup)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        from .run import clean_up

        await clean_up(cls.config_type, id)

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        try:
            access = await call(self._container.access(user))
        except UnsupportedError as error:
            raise NotImplementedError(str(error)) from error
        except (EngineError, SandboxLostError) as error:
            raise ConnectionError(str(error)) from error
        ports: dict[tuple[int, str], list[HostMapping]] = {}
        for port in access.ports:
            mapping = HostMapping(host_ip=port.host_ip, host_port=port.host_port)
            ports.setdefault((port.container_port, port.protocol), []).append(mapping)
        name = self._container.name
        return SandboxConnection(
            type=self.config_type.provider,
            command=shlex.join(access.shell),
            # VS Code cannot be told a user.
            vscode_command=["remote-containers.attachToRunningContainer", name]
            if access.vscode and not user
            else None,
            ports=[
                PortMapping(container_port=number, protocol=known, mappings=mappings)
                for (number, protocol), mappings in ports.items()
                for known in _PORT_PROTOCOLS
                if protocol == known
            ]
            or None,
            container=name,
        )
