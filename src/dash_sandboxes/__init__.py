"""Fast Podman, Apptainer and Slurm sandboxes, for Inspect AI and for plain Python."""

import importlib
from typing import TYPE_CHECKING

# Loaded on first use: the CLI and the reaper must start without Inspect or pydantic.
_NAMES = {
    "._model.configs": (
        "ApptainerConfig",
        "BridgeConfig",
        "OciConfig",
        "OutsideEndpoint",
        "PodmanConfig",
        "SlurmConfig",
    ),
    "._model.engine": ("Stats",),
    "._model.images": ("Snapshot",),
    "._model.record": ("Change", "Connection", "SandboxRecord", "ServiceRecord"),
    "._errors": (
        "CommandTimeoutError",
        "ConfigError",
        "EndpointError",
        "EngineError",
        "ImageError",
        "NotRunningError",
        "OutputLimitError",
        "ProtocolError",
        "SandboxError",
        "SandboxLostError",
        "StartupError",
        "UnknownUserError",
        "UnsupportedError",
    ),
    "._inspect.bridge": ("BridgeSandboxEnvironment",),
    "._inspect.providers": (
        "ApptainerSandboxEnvironment",
        "OciSandboxEnvironment",
        "PodmanSandboxEnvironment",
        "SlurmSandboxEnvironment",
        "podman",
    ),
    "._library": ("Process", "Sandbox", "SyncProcess", "SyncSandbox"),
    "._model.session": ("ExecResult", "FileInfo"),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names}

if TYPE_CHECKING:
    from ._errors import CommandTimeoutError as CommandTimeoutError
    from ._errors import ConfigError as ConfigError
    from ._errors import EndpointError as EndpointError
    from ._errors import EngineError as EngineError
    from ._errors import ImageError as ImageError
    from ._errors import NotRunningError as NotRunningError
    from ._errors import OutputLimitError as OutputLimitError
    from ._errors import ProtocolError as ProtocolError
    from ._errors import SandboxError as SandboxError
    from ._errors import SandboxLostError as SandboxLostError
    from ._errors import StartupError as StartupError
    from ._errors import UnknownUserError as UnknownUserError
    from ._errors import UnsupportedError as UnsupportedError
    from ._inspect.bridge import BridgeSandboxEnvironment as BridgeSandboxEnvironment
    from ._inspect.providers import ApptainerSandboxEnvironment as ApptainerSandboxEnvironment
    from ._inspect.providers import OciSandboxEnvironment as OciSandboxEnvironment
    from ._inspect.providers import PodmanSandboxEnvironment as PodmanSandboxEnvironment
    from ._inspect.providers import SlurmSandboxEnvironment as SlurmSandboxEnvironment
    from ._inspect.providers import podman as podman
    from ._library import Process as Process
    from ._library import Sandbox as Sandbox
    from ._library import SyncProcess as SyncProcess
    from ._library import SyncSandbox as SyncSandbox
    from ._model.configs import ApptainerConfig as ApptainerConfig
    from ._model.configs import BridgeConfig as BridgeConfig
    from ._model.configs import OciConfig as OciConfig
    from ._model.configs import OutsideEndpoint as OutsideEndpoint
    from ._model.configs import PodmanConfig as PodmanConfig
    from ._model.configs import SlurmConfig as SlurmConfig
    from ._model.engine import Stats as Stats
    from ._model.images import Snapshot as Snapshot
    from ._model.record import Change as Change
    from ._model.record import Connection as Connection
    from ._model.record import SandboxRecord as SandboxRecord
    from ._model.record import ServiceRecord as ServiceRecord
    from ._model.session import ExecResult as ExecResult
    from ._model.session import FileInfo as FileInfo
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return __all__
