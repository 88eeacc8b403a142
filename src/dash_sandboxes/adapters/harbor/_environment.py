"""Harbor's `BaseEnvironment`, behaving as its Docker environment does."""

from pathlib import Path

from harbor.environments import definition
from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.docker import COMPOSE_BUILD_PATH, COMPOSE_PREBUILT_PATH
from harbor.environments.docker.compose_env import ComposeInfraEnvVars, legacy_log_mount_env_vars
from harbor.environments.options import EnvironmentOptions
from harbor.models.task.config import NetworkPolicy
from harbor.models.trial.config import ResourceMode

from ..._errors import NotRunningError, StartupError
from ..._loading import compose
from ..._loading.resolve import Resolved
from ..._model.configs import PodmanConfig
from ..._model.project import Project
from .._box import HarnessBox
from ._project import allowed_hosts, with_limits, with_mounts, with_policy

_MAIN_SERVICE = Path(__file__).with_name("main-service.yaml")


class PodmanEnvironment(BaseEnvironment):
    """Runs a task's image, Dockerfile or compose file. It needs no Compose front end.

    CPU and memory limits, `--mounts` and `--extra-docker-compose` are honoured. A log callback gets
    a command's output only when the command ends.
    """

    options_model = EnvironmentOptions  # so that Harbor refuses an unknown --ek
    _box: HarnessBox | None = None

    @staticmethod
    def type() -> str:
        return "dash-podman"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            docker_compose=True,
            dynamic_network_policy=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
            network_allowlist_ipv4_cidrs=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(
            cpu_limit=True, memory_limit=True, fractional_cpus=True
        )

    async def start(self, force_build: bool) -> None:
        await self.stop(delete=True)
        self._box = HarnessBox(Resolved(PodmanConfig(), self._project(force_build)))
        await self._box.sandbox.start(force_build=force_build)
        try:
            await self._upload_environment_dir_after_start()
            made = await self.ensure_dirs(self._mount_targets(writable_only=True))
            if made and made.return_code:
                raise StartupError(
                    f"Could not make Harbor's log folders: {(made.stdout or '').strip()}",
                    remedy="The image needs bash, mkdir and chmod, and the task's workdir.",
                )
        except BaseException:
            await self.stop(delete=True)
            raise

    async def stop(self, delete: bool) -> None:
        """Remove the containers whatever `delete` says, as `compose down` does. Images stay."""
        if self._box:
            await self._box.sandbox.stop()

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        cwd = cwd or self.task_env_config.workdir
        return await self._run(
            None, command, cwd, self._merge_env(env), timeout_sec, self._resolve_user(user)
        )

    async def service_exec(
        self,
        command: str,
        *,
        service: str | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        if self.is_main_service(service):
            return await self.exec(command, cwd, env, timeout_sec, user)
        return await self._run(service, command, cwd, env, timeout_sec, user)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await self._started().upload(source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await self._started().upload(source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await self._started().download(source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await self._started().download(source_dir, target_dir)

    async def service_download_file(
        self, source_path: str, target_path: Path | str, *, service: str | None = None
    ) -> None:
        await self._started().download(source_path, target_path, service=service)

    async def service_download_dir(
        self, source_dir: str, target_dir: Path | str, *, service: str | None = None
    ) -> None:
        await self._started().download(source_dir, target_dir, service=service)

    async def _apply_network_policy(self, network_policy: NetworkPolicy) -> None:
        with (box := self._started()).watching():
            await box.sandbox.set_allowed_hosts(allowed_hosts(network_policy))

    def _validate_definition(self) -> None:
        definition.require_agent_environment_definition(
            self.environment_dir,
            docker_image=self.task_env_config.docker_image,
            extra_docker_compose_paths=self.extra_docker_compose_paths,
        )

    @property
    def _uses_compose(self) -> bool:
        return bool(self._task_compose_files())

    def _task_compose_files(self) -> list[Path]:
        own = self.environment_dir / definition.COMPOSE_FILE_NAME
        return [*([own] if own.exists() else []), *self.extra_docker_compose_paths]

    def _project(self, force_build: bool) -> Project:
        folder, image = self.environment_dir.resolve(), self.task_env_config.docker_image
        prebuilt = definition.should_use_prebuilt_docker_image(
            folder, docker_image=image, force_build=force_build
        )
        harbors = ComposeInfraEnvVars(
            main_image_name=f"hb__{self.environment_id}",
            context_dir=str(folder),
            prebuilt_image_name=image if prebuilt else None,
            cpus=self._effective_cpus,
            memory=self._effective_memory_mb and f"{self._effective_memory_mb}M",
        ).to_env_dict() | legacy_log_mount_env_vars(self._host_mounts, host_value="source")
        template = COMPOSE_PREBUILT_PATH if prebuilt else COMPOSE_BUILD_PATH
        files = [template, _MAIN_SERVICE, *(path.resolve() for path in self._task_compose_files())]
        project = compose.load_files(files, base=folder, variables=self._startup_env() | harbors)

        environment = {**project.services[project.default].environment, **self._startup_env()}
        project = project.with_default_service(environment=environment)
        project = with_mounts(project, self._host_mounts)
        project = with_limits(
            project,
            cpus=self._resource_limit_value("cpu", auto_mode=ResourceMode.LIMIT),
            memory_mb=self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT),
        )
        return with_policy(project, self.network_policy, self._phase_network_policies)

    async def _run(
        self,
        service: str | None,
        command: str,
        cwd: str | None,
        env: dict[str, str] | None,
        timeout_sec: int | None,
        user: str | int | None,
    ) -> ExecResult:
        # Harbor's agents read errors from stdout. A sidecar's image may have no bash.
        argv = ("sh" if service else "bash", "-c", f"exec 2>&1; {command}")
        done = await self._started().run(
            argv, service=service, cwd=cwd, env=env, user=user, timeout=timeout_sec or None
        )
        output = done.stdout + done.stderr
        if output and (callback := self._output_callback()):
            await callback(output, "stdout")
        if done.code is None:
            raise RuntimeError(f"Command timed out after {timeout_sec} seconds")
        return ExecResult(stdout=output or None, stderr=None, return_code=done.code)

    def _started(self) -> HarnessBox:
        if self._box is None:
            raise NotRunningError("The environment has not started.", remedy="Call start() first.")
        return self._box
