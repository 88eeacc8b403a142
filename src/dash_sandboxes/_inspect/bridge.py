"""`sandbox="bridge"`: samples run in containers that a harness owns."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType

from .._errors import ConfigError
from .._model.configs import BridgeConfig
from .._runtime.loop import background, call
from .environments import SessionEnvironment
from .failures import as_prerequisite
from .private_names import ActiveSample, sample_active, sandbox_lifecycle_state


class BridgeSandboxEnvironment(SessionEnvironment):
    # Those that hold a binding. Under --no-sandbox-cleanup no `sample_cleanup` frees it.
    _holders: ClassVar[set[BridgeSandboxEnvironment]] = set()

    _run: object = None
    _sample: ActiveSample | None = None

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BridgeConfig:
        return BridgeConfig.model_validate(config)

    @classmethod
    async def task_init(cls, task_name: str, config: SandboxEnvironmentConfigType | None) -> None:
        """The binding itself may be published as late as its sample's start."""
        from ..bridge._protocol.binding import binding_folder

        with as_prerequisite():
            binding_folder(_as_config(config).binding_dir)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        from ..bridge._client import open_session

        for holder in list(cls._holders):
            if holder._sample and holder._sample.completed is not None:
                await holder._release()
        settings, run, sample = _as_config(config), sandbox_lifecycle_state(), sample_active()

        async def hold() -> BridgeSandboxEnvironment:
            environment = cls(await open_session(settings, metadata), truncate=settings.truncate)
            environment._run, environment._sample = run, sample
            cls._holders.add(environment)
            return environment

        return {"default": await call(hold(), lambda late: background(late._release()))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._release()

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        """Nothing of ours can be kept: the container stays either way."""
        run = sandbox_lifecycle_state()
        for holder in list(cls._holders):
            if holder._run is run:
                await holder._release()

    @classmethod
    async def cli_cleanup(cls, id: str | None) -> None:
        """Remove what killed servers of ours left. A harness's bindings and containers stay."""
        from ..bridge._protocol.binding import binding_folder, binding_path
        from ..bridge._server.serving import remove_if_stale

        with as_prerequisite():
            folder = binding_folder(None)
            paths = [binding_path(folder, id)] if id else sorted(folder.glob("*.json"))
            removed = [path for path in paths if remove_if_stale(path)]
        for path in removed:
            print(f"Removed {str(path)!r}")
        if not removed:
            print("No binding was left by a dead dash-sandboxes server.")

    async def _release(self) -> None:
        await call(self._session.close())
        self._holders.discard(self)


def _as_config(config: SandboxEnvironmentConfigType | None) -> BridgeConfig:
    if config is None or isinstance(config, BridgeConfig):
        return config or BridgeConfig()
    if isinstance(config, str) and config.endswith(".json"):
        return BridgeConfig(binding_dir=str(Path(config).parent), user_id=Path(config).stem)
    container_files = (".yaml", ".yml", "Dockerfile", "Containerfile")
    if (
        isinstance(config, str)
        and config
        and not ("/" in config or config.endswith(container_files))
    ):
        return BridgeConfig(user_id=config)
    given = repr(config) if isinstance(config, str) else f"a {type(config).__name__}"
    raise ConfigError(
        f"The bridge uses a container that a harness owns, and cannot take {given}.",
        remedy="Give a user id, the path of a binding's .json file, or a BridgeConfig.",
    )
