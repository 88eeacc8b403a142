"""One sample's containers, networks and volumes."""

from __future__ import annotations

import asyncio
import contextlib
import math
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..._errors import EngineError, StartupError
from ..._model.project import Project, Service
from ..._runtime import reaper
from ..._runtime.loop import background, finish_all, uninterrupted
from ..._runtime.redact import hider
from .. import Identity
from . import arguments, guest, mounts, networks, privileges, resources, settings, variables
from .client import commands as cli
from .container import PodmanContainer
from .images import Image
from .names import Names

if TYPE_CHECKING:
    from .engine import PodmanEngine

_DOCKER_STOP_GRACE = 10.0
_ONE_AT_A_TIME = "Samples cannot share it: remove it, or run with --max-sandboxes 1."
_REMEDIES = {
    "address already in use": f"A published host port is taken. {_ONE_AT_A_TIME}",
    "already used on the host": f"A fixed subnet is taken. {_ONE_AT_A_TIME}",
    "image not known": "Its image was removed from Podman's store meanwhile. Run again.",
    "executable file": "Check the service's `command` and `entrypoint`.",
    "unable to find user": "Check the service's `user` against the image's /etc/passwd.",
    "unresolvable CDI": "`nvidia-ctk cdi list` shows the devices that this host has.",
    "setting rlimit": "Lower the service's `ulimits`, and name `nofile` and `nproc` among them.",
    "requested CPUs are not available": "Change the service's `cpuset` to CPUs that this host has.",
    "exec format error": "The image is for another architecture; install qemu-user-static.",
}

# A fixed port or subnet is free only when the sample before has gone.
_removals: set[asyncio.Task[None]] = set()


class PodmanDeployment:
    def __init__(
        self,
        engine: PodmanEngine,
        project: Project,
        identity: Identity,
        images: Mapping[str, Image],
    ) -> None:
        self._engine, self._host = engine, engine.host
        self._project, self._identity, self._images = project, identity, images
        self._names = Names(project, identity.name)
        self._ticket = resources.watch(cli.store())
        self._folder = reaper.temp_dir() / identity.name
        # What we made or tried to make, in order.
        self._services: list[Service] = []
        self._networks: list[str] = []
        self._volumes: list[str] = []
        self._removing = asyncio.Lock()

    async def make_shared(self) -> None:
        if _has_fixed_addresses(self._project) and _removals:
            await asyncio.wait(_removals)
        commands = []
        ours = resources.labels(self._identity)
        for key, network in networks.to_create(self._project).items():
            self._networks.append(self._names.network(key))
            flags = networks.create_flags(key, network, self._host)
            flags += arguments.label_flags({**network.labels, **ours})
            commands.append(self._create("network", *flags, self._networks[-1]))
        for key, volume in self._project.volumes.items():
            if volume.external:
                # Podman would make an empty one.
                commands.append(self._require_volume(volume.external))
                continue
            self._volumes.append(self._names.volume(key))
            flags = [f"--opt={name}={value}" for name, value in volume.driver_opts.items()]
            labels = arguments.label_flags({**volume.labels, **ours})
            flags += map(self._for_volume, labels)
            commands.append(self._create("volume", *flags, self._volumes[-1]))
        await uninterrupted(finish_all(*commands))

    def _for_volume(self, label_flag: str) -> str:
        """Before 4.6, Podman splits a volume's labels at commas."""
        flag, _, label = label_flag.partition("=")
        return f"{flag}={cli.csv_field(label)}" if self._host.version < (4, 6) else label_flag

    async def _create(self, kind: str, *args: str) -> None:
        result = await cli.run(kind, "create", *args, check=False)
        if not result.ok:
            raise StartupError(
                f"Could not make the {kind} {args[-1]}: {result.complaint}", remedy=_remedy(result)
            )

    async def _require_volume(self, name: str) -> None:
        if not (await cli.run("volume", "exists", name, check=False)).ok:
            raise StartupError(
                f"The external volume {name} does not exist.",
                remedy=f"Make it with `podman volume create {name}`.",
            )

    async def start(self, service: Service) -> PodmanContainer:
        image = self._images[service.name]
        container = PodmanContainer(
            name=self._names.container(service.name),
            user=arguments.user(service, image),
            working_dir=arguments.working_dir(service, image),
            makes_working_dir=arguments.guest_makes_working_dir(service, image),
            image_healthcheck=image.healthcheck,
            has_entrypoint=bool(image.entrypoint),
            host=self._host,
            service=service,
            image=image,
            snapshots=self._engine.store.snapshots,
            folder=self._own_folder(service),
        )
        labels = resources.labels(
            self._identity,
            service.name,
            default=service.name == self._project.default,
            working_dir=container.working_dir,
        )
        flags = [
            f"--name={container.name}",
            await guest.mount_flag(self._host),
            *arguments.label_flags({**service.labels, **labels}),
            *arguments.service_flags(service, self._names, self._host),
            *arguments.image_flags(service, image, self._host),
            *await networks.host_flags(service, self._names, self._host),
        ]
        self._services.append(service)
        await self._launch(container, flags)
        return container

    def _own_folder(self, service: Service) -> Path | None:
        if not service.limits.memory:
            return None
        with contextlib.suppress(OSError):
            (self._folder / service.name).mkdir(mode=0o700, parents=True)
            return self._folder / service.name
        return None

    async def _launch(self, container: PodmanContainer, flags: list[str]) -> None:
        service, name = container.service, container.name
        carried = variables.for_container(service.environment)
        ours = settings.environment(
            self._host,
            privileges.capabilities(service),
            reach_host=networks.wants_gateway(service),
        )

        async def podman(*args: str, input: bytes | None = None) -> cli.Result:
            return await cli.run(
                *self._engine.global_flags(service),
                *args,
                check=False,
                input=input,
                env={**carried.env, **ours},
                cwd=container.folder,
                timeout=None,  # start-up has a deadline that the user can set
                hide=hider(service.environment),
            )

        async def copy(archive: bytes, *, to_user: bool = False) -> cli.Result:
            return await podman(
                "cp", f"--archive={str(to_user).lower()}", "-", f"{name}:/", input=archive
            )

        flags = [*flags, *carried.flags, container.image.id]
        if copied := list(filter(mounts.is_copied, service.secrets)):
            result = await podman("create", *flags, input=carried.stdin)
            result = await copy(mounts.secrets_archive(copied)) if result.ok else result
            result = await podman("start", name) if result.ok else result
        else:
            # Without --passwd, Podman adds an unknown user to the image's /etc/passwd.
            result = await podman("run", "--detach", "--passwd=false", *flags, input=carried.stdin)
        if not result.ok and "workdir" in result.stderr and "does not exist" in result.stderr:
            # Docker would have made it. The container is there, and has never run.
            folder = mounts.folder_archive(container.working_dir)
            result = await copy(folder, to_user=not service.working_dir)
            result = await podman("start", name) if result.ok else result
        if not result.ok:
            if "image not known" in result.stderr:
                self._engine.store.forget(container.image.id)
            raise StartupError(
                f"Service {service.name!r} could not start: {result.complaint}",
                service=service.name,
                remedy=_remedy(result),
            )

    async def remove(self) -> None:
        removal = background(self._remove())
        _removals.add(removal)
        removal.add_done_callback(_removals.discard)
        await uninterrupted(finish_all(removal))

    async def _remove(self) -> None:
        async with self._removing:
            services = self._services[::-1]
            for service in filter(self._writes_outside, services):
                grace = service.stop_grace_period
                seconds = math.ceil(_DOCKER_STOP_GRACE if grace is None else grace)
                name = self._names.container(service.name)
                with contextlib.suppress(EngineError):
                    await cli.run("stop", f"--time={seconds}", name, timeout=seconds + 60)
            containers = [self._names.container(service.name) for service in services]
            await resources.remove_project(
                cli.output, self._identity.name, containers, self._networks, self._volumes
            )
            self._let_go()

    def _writes_outside(self, service: Service) -> bool:
        """Only then can anyone tell whether it had time to stop."""
        return not service.idle and any(
            not mount.read_only
            and mount.source is not None
            and (mount.type == "bind" or self._is_shared_volume(mount.source))
            for mount in service.mounts
        )

    def _is_shared_volume(self, key: str) -> bool:
        volume = self._project.volumes[key]
        return bool(volume.external or volume.driver_opts)

    async def keep(self) -> None:
        await resources.keep(cli.output, self._identity)
        self._ticket.release()

    def _let_go(self) -> None:
        self._services, self._networks, self._volumes = [], [], []
        shutil.rmtree(self._folder, ignore_errors=True)
        self._ticket.release()


def _has_fixed_addresses(project: Project) -> bool:
    return any(network.subnets for network in project.networks.values()) or any(
        port.published for service in project.services.values() for port in service.ports
    )


def _remedy(result: cli.Result) -> str:
    known = (remedy for words, remedy in _REMEDIES.items() if words in result.stderr)
    return next(known, cli.DOCTOR)
