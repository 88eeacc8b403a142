"""Inspect's lifecycle for a provider that runs on an engine."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any, ClassVar

from inspect_ai.util import (
    SandboxConnection,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
)

from .._errors import EngineError, SandboxLostError, UnsupportedError
from .._loading.file_names import CONFIG_FILES
from .._model.configs import ContainerConfig
from .._runtime.loop import call
from .._runtime.tracebacks import briefly
from . import display
from .environments import Environment, this_run
from .names import name_to_write, registered_name
from .prerequisites import also_as_prerequisite, as_prerequisite
from .private_names import ask, can_share_limit, cpu_count, keeps_sandboxes, limits_sample
from .replaced_config import warn_if_task_config_is_replaced

if TYPE_CHECKING:
    from .._core.pool import Pool
    from .._loading.resolve import Source
    from .._model.engine import Container


class ContainerEnvironment(Environment):
    """A subclass names its config class, and that names the engine."""

    config_type: ClassVar[type[ContainerConfig]]

    @classmethod
    def config_files(cls) -> list[str]:
        # No other call comes while Inspect still has both the task's config and the one it found.
        with also_as_prerequisite():
            warn_if_task_config_is_replaced(name_to_write(cls._name()))
        return list(CONFIG_FILES)

    @classmethod
    def is_docker_compatible(cls) -> bool:
        return True

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> ContainerConfig:
        return cls.config_type.model_validate(config)

    @classmethod
    def default_concurrency(cls) -> int | None:
        """None, because under any limit of its own Inspect delays each sample by up to a second.

        Our pool applies Docker's limit instead, unless the user or a subclass sets one.
        """
        return None if cls._is_ours_to_limit() and can_share_limit() else 2 * cpu_count()

    @classmethod
    async def task_init_environment(
        cls, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, str]:
        """Only here does Inspect show us the samples in their order, and with their metadata."""
        from .samples import Coming

        this_run().expect(cls.config_type.provider, Coming(config, metadata))
        return {}

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """Find what can be found wrong before any sample, and queue the images."""
        from .._core.deployed import check
        from .._engines import open_engine
        from .._loading.resolve import as_config, differs_by_sample, resolve_before_samples
        from .._model.engine import Remote
        from .run import build_mode

        run = this_run()
        pool = await cls._own_pool()  # so that its limit can be changed while images are fetched
        try:
            with as_prerequisite():
                source = cls._source(config)
                if common := resolve_before_samples(source, cls.config_type):
                    engine, project = await call(check(common, build_mode()))
                    if not differs_by_sample(common.config):
                        run.say_network_once(project)
                else:
                    engine = await call(open_engine(as_config(source, cls.config_type)))
                await run.set_up_images(cls.config_type, config, common)
        finally:
            run.forget_samples(cls.config_type.provider)
        if isinstance(engine, Remote) and engine.server_cpus:
            pool.lower_default_limit(2 * engine.server_cpus)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        from .._core.deployed import DeployedSandbox
        from .._core.sandbox import unique_name
        from .._loading.resolve import resolve
        from .._model.engine import Identity

        with briefly():
            resolved = resolve(cls._source(config), cls.config_type, metadata)
            sample = ask("sample_active")
            identity = Identity(
                name=unique_name(resolved.project.name_prefix or f"inspect-{task_name[:12]}"),
                task=task_name,
                sample=str(metadata.get("__sample_id__", "")),
                epoch=str(sample.epoch) if sample else "",
                keep=keeps_sandboxes(),
            )
            pool = await cls._own_pool()
            queue = await this_run().queue(cls.config_type.provider, config)
            started = await cls._start_sample(
                pool, lambda: DeployedSandbox(resolved, identity, queue)
            )
        running = started[resolved.project.default].as_type(cls)._running
        if isinstance(running, DeployedSandbox):  # its metadata may have decided this
            this_run().say_network_once(running.planned)
        return started

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        if kept := await this_run().finish(cls.config_type.provider, keep=not cleanup):
            display.print_kept(cls.config_type.provider, name_to_write(cls._name()), kept)

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        from .._core.cleanup import clean_up_by_hand

        with as_prerequisite():
            display.say("\n".join(await call(clean_up_by_hand(cls.config_type.provider, id))))

    async def connection(self, *, user: str | None = None) -> SandboxConnection:
        try:
            await self._started()
            access = await call(self._container.access(user))
        except UnsupportedError as error:
            raise NotImplementedError(str(error)) from error
        except (EngineError, SandboxLostError) as error:
            raise ConnectionError(str(error)) from error
        ports: dict[tuple[int, str], list[dict[str, object]]] = {}
        for port in access.ports:
            if port.protocol in ("tcp", "udp"):
                mappings = ports.setdefault((port.container_port, port.protocol), [])
                mappings.append({"host_ip": port.host_ip, "host_port": port.host_port})
        name = self._container.name
        vscode = ["remote-containers.attachToRunningContainer", name]
        return SandboxConnection.model_validate(
            {
                "type": self.config_type.provider,
                "command": shlex.join(access.shell),
                "container": name,
                # VS Code cannot be told a user.
                "vscode_command": vscode if access.vscode and not user else None,
                "ports": [
                    {"container_port": number, "protocol": protocol, "mappings": mappings}
                    for (number, protocol), mappings in ports.items()
                ]
                or None,
            }
        )

    @property
    def _container(self) -> Container:
        container = self._running.services[self._service].container
        assert container
        return container

    @classmethod
    def _name(cls) -> str:
        return registered_name(cls, cls.config_type.provider)

    @classmethod
    def _is_ours_to_limit(cls) -> bool:
        subclasses = cls.__mro__[: cls.__mro__.index(ContainerEnvironment)]
        return not any("default_concurrency" in vars(each) for each in subclasses)

    @classmethod
    async def _own_pool(cls) -> Pool:
        limit = 2 * cpu_count() if cls._is_ours_to_limit() and not limits_sample() else None
        return await this_run().pool(cls.config_type.provider, cls._name(), limit)

    @classmethod
    def _source(cls, config: object) -> Source:
        from .samples import source_of

        return source_of(config, cls.config_type)
