"""The synchronous `Sandbox` protocol of NeMo Evaluator 0.2.8."""

from pathlib import Path
from typing import Self

from nemo_evaluator.sandbox import ExecResult, OutsideEndpoint

from ..._errors import ConfigError
from ..._loading.resolve import as_config
from ..._model.configs import BaseConfig, OciConfig, PodmanConfig
from ..._runtime.loop import call_sync
from ._base import BaseSandbox

_TIMED_OUT = 124


class PodmanSandbox(BaseSandbox):
    """`config` is an image, a Dockerfile, a compose file, a `PodmanConfig` or an `OciConfig`.

    As with NeMo's own backend, entering the context does not start it; leaving stops it.
    """

    def __init__(self, config: str | Path | PodmanConfig | OciConfig | None = None) -> None:
        if isinstance(config, BaseConfig) and not isinstance(config, PodmanConfig | OciConfig):
            raise ConfigError(
                f"This adapter runs on Podman, and was given a {type(config).__name__}.",
                remedy="Give a PodmanConfig or an OciConfig.",
            )
        kind = OciConfig if isinstance(config, OciConfig) else PodmanConfig
        super().__init__(as_config(config, kind))

    def start(
        self, *, force_build: bool = False, outside_endpoints: list[OutsideEndpoint] | None = None
    ) -> None:
        call_sync(self._start(outside_endpoints, force_build=force_build))

    def stop(self) -> None:
        call_sync(self._stop())

    def exec(self, command: str, timeout_sec: float = 180) -> ExecResult:
        """Run `command` under `sh`. A timeout gives code 124 and what was printed so far."""
        done = call_sync(self._started().run(command, timeout=timeout_sec))
        if done.code is None:
            return ExecResult(done.stdout, f"timed out after {timeout_sec}s", _TIMED_OUT)
        return ExecResult(done.stdout, done.stderr, done.code)

    def upload(self, local_path: Path, remote_path: str) -> None:
        call_sync(self._started().upload(local_path, remote_path))

    def download(self, remote_path: str, local_path: Path) -> None:
        call_sync(self._started().download(remote_path, local_path))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc: object) -> None:
        self.stop()
