"""A `SandboxManager` for NeMo Evaluator 0.3.0, whose own runs an unknown backend on the host."""

import contextlib
import sys
from pathlib import Path
from typing import Literal

from nemo_evaluator.sandbox import SandboxManager, SandboxSpec
from nemo_evaluator.sandbox.base import ImageBuildRequest

from ..._errors import EngineError, SandboxError
from ..._model.configs import PodmanConfig
from ..._model.project import Build
from ..._runtime.loop import call_sync
from ._async import AsyncPodmanSandbox


class PodmanSandboxManager(SandboxManager):
    """Pass it to `run_evaluation(sandbox_manager=...)`."""

    def __init__(
        self,
        *,
        concurrency: int = 4,
        default_image: str | None = None,
        image_template: str | None = None,
        global_env: dict[str, str] | None = None,
        network: Literal["none", "bridge", "host"] = "bridge",
        memory: str | None = "4g",
        cpus: float | None = 2.0,
    ) -> None:
        # A bad value fails here, not once for each problem and retry.
        PodmanConfig(network=network, memory=memory, cpus=cpus)
        super().__init__(
            "podman",
            concurrency=concurrency,
            default_image=default_image,
            image_template=image_template,
            global_env=global_env,
            network=network,
            memory=memory,
            cpus=cpus,
        )
        self._builds: dict[str, Build] = {}
        self._unreported: list[EngineError] = []

    async def provision(self, requests: list[ImageBuildRequest]) -> None:
        """Note the images that have a Dockerfile. Each is built when a problem first needs it."""
        for request in requests:
            for image in request.specs:
                source = image.source
                if "task_dir" in source:
                    context = Path(source["task_dir"], "environment").absolute()
                elif "context_dir" in source:
                    context = Path(source["context_dir"]).absolute()
                else:
                    continue
                dockerfile = context / source.get("dockerfile", "Dockerfile")
                self._builds[image.image] = Build(context=str(context), dockerfile=str(dockerfile))

    async def release(self, sandbox: AsyncPodmanSandbox) -> None:
        # NeMo releases while it handles an error that reached its loop, and then retries the step.
        # With no error in hand, a solver has swallowed ours and the step has a reward.
        failure = sandbox._started().failure
        if failure and sys.exception() is not failure:
            self._unreported.append(failure)
        await super().release(sandbox)

    async def shutdown(self) -> None:
        """Stop every sandbox. Raise if a step was scored although the host had failed under it."""
        await super().shutdown()
        failures, self._unreported = self._unreported, []
        if failures:
            raise EngineError(
                f"The host failed during {len(failures)} step(s) that NeMo Evaluator went on to"
                f" score, so this run's rewards are wrong. The first failure: {failures[0]}",
                remedy="Run it again without resume, which would keep those rewards.",
            ) from failures[0]

    def _create(self, spec: SandboxSpec) -> AsyncPodmanSandbox:
        sandbox = AsyncPodmanSandbox(spec, **self._backend_kwargs)
        sandbox._build = self._builds.get(spec.image)
        return sandbox

    def _sync_cleanup(self) -> None:
        """NeMo calls this at exit and from its signal handlers."""
        while self._active:
            with contextlib.suppress(SandboxError):  # the reaper removes what this leaves
                call_sync(self._active.pop().stop())
