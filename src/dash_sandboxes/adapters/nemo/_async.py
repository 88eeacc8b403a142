"""The asynchronous `Sandbox` protocol of NeMo Evaluator 0.3.0."""

from pathlib import Path
from typing import Literal, Self

from nemo_evaluator.sandbox import ExecResult, OutsideEndpoint, SandboxSpec
from nemo_evaluator.sandbox.base import VolumeMount

from ..._errors import ConfigError
from ..._loading.resolve import Resolved, resolve
from ..._model.configs import ContainerConfig, PodmanConfig
from ..._model.project import Build, Mount
from ._base import BaseSandbox

_BASH = ("/bin/bash", "-c")


class AsyncPodmanSandbox(BaseSandbox):
    """Stands in for NeMo's `DockerSandbox`, with its arguments and their defaults.

    None lifts the limit on `memory` or `cpus`. Outside endpoints work with any `network`, even on
    the host's loopback. A command that finds one down raises `EndpointError`.
    """

    def __init__(
        self,
        spec: SandboxSpec,
        *,
        network: Literal["none", "bridge", "host"] = "bridge",
        memory: str | None = "4g",
        cpus: float | None = 2.0,
    ) -> None:
        self._spec = spec
        self._build: Build | None = None
        config = PodmanConfig(
            image=spec.image,
            working_dir=spec.workdir,
            env=spec.env,
            network=network,
            memory=memory,
            cpus=cpus,
        )
        super().__init__(config)

    @property
    def spec(self) -> SandboxSpec:
        return self._spec

    @property
    def container_ip(self) -> str | None:
        """Always None: a rootless container has no address that the host can reach."""
        return None

    async def start(self, *, outside_endpoints: list[OutsideEndpoint] | None = None) -> None:
        if await self._start(outside_endpoints):
            try:
                for local, remote in self._spec.files.items():
                    await self.upload(Path(local), remote)
            except BaseException:
                await self.stop()
                raise

    async def stop(self) -> None:
        await self._stop()

    async def exec(
        self,
        command: str,
        timeout_sec: float = 180,
        *,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        """Run `command` under bash. A timeout gives code -1 and the stderr "timeout"."""
        done = await self._started().run(
            (*_BASH, command), cwd=cwd, env=env, user=user, timeout=timeout_sec
        )
        if done.code is None:
            return ExecResult(done.stdout, "timeout", -1)
        return ExecResult(done.stdout, done.stderr, done.code)

    async def upload(self, local_path: Path, remote_path: str) -> None:
        await self._started().upload(local_path, remote_path)

    async def download(self, remote_path: str, local_path: Path) -> None:
        await self._started().download(remote_path, local_path)

    def resolved_endpoint_url(self, env_var: str) -> str | None:
        for endpoint in self._endpoints:
            if endpoint.env_var == env_var:
                return self.resolve_outside_endpoint(endpoint.url)
        return None

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc: object) -> None:
        await self.stop()

    def _resolve(self, config: ContainerConfig) -> Resolved:
        script = self._spec.entrypoint
        project = resolve(config).project.with_default_service(
            build=self._build,
            entrypoint=None,  # the image's own runs, as under NeMo's Docker backend
            command=(*_BASH, script) if script else None,
            idle=not script,
            mounts=tuple(map(_mount, self._spec.volumes)),
        )
        return Resolved(config, project)


def _mount(volume: VolumeMount) -> Mount:
    if volume.is_efs:
        raise ConfigError(
            f"The volume for {volume.container_path} is on EFS, which Podman cannot mount.",
            remedy="Mount it on the host, and give that folder as host_path.",
        )
    return Mount(
        type="bind",
        source=str(Path(volume.host_path).absolute()),
        target=volume.container_path,
        read_only=volume.readonly,
        create_host_path=True,
    )
