"""`sandbox="bridge"`: samples run in containers that a harness owns."""

from pathlib import Path
from typing import Any

from inspect_ai.util import SandboxEnvironment, SandboxEnvironmentConfigType

from .._errors import ConfigError
from .._model.configs import BridgeConfig
from .._runtime.tracebacks import briefly
from . import display
from .environments import Environment, this_run
from .prerequisites import as_prerequisite


class BridgeSandboxEnvironment(Environment):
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
        from .._library.borrowed import BridgedSandbox

        with briefly():
            settings, pool = _as_config(config), await this_run().pool("bridge", "bridge", None)
            return await cls._start_sample(pool, lambda: BridgedSandbox(settings, metadata))

    @classmethod
    async def task_cleanup(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, cleanup: bool
    ) -> None:
        """Nothing of ours can be kept: the container stays either way."""
        await this_run().finish("bridge", keep=False)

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
            display.say(f"Removed {str(path)!r}")
        if not removed:
            display.say("No binding was left by a dead dash-sandboxes server.")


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
