"""One sample's containers, networks and volumes."""

import asyncio
import contextlib
import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..._errors import EngineError, StartupError
from ..._model.engine import Identity
from ..._model.inventory import Kind
from ..._model.project import Service, Volume
from ..._runtime import reaper
from ..._runtime.tasks import finish_all, shielded
from ..worker.client import Gateway
from . import archives, arguments, inventory, limits_in_force, network_helpers, networks
from .client import DOCTOR, Cause, Failure, Podman, StoreAddress, csv_field, failure_or_raise
from .client.failures import NEEDS_A_LOGIN
from .container import PodmanContainer
from .image_store import ImageStore
from .inventory import label_flags, stored_labels
from .names import Names
from .plan import Launch, PodmanPlan

_ONE_AT_A_TIME = "Samples cannot share it: remove it, or run with --max-sandboxes 1."
_REMEDIES = {
    Cause.PORT_TAKEN: f"A published host port is taken. {_ONE_AT_A_TIME}",
    Cause.SUBNET_TAKEN: f"A fixed subnet is taken. {_ONE_AT_A_TIME}",
    Cause.NO_IMAGE: "Its image was removed from Podman's store meanwhile. Run again.",
    Cause.NO_EXECUTABLE: "Check the service's `command` and `entrypoint`.",
    Cause.UNKNOWN_USER: "Check the service's `user` against the image's /etc/passwd.",
    Cause.UNKNOWN_DEVICE: "`nvidia-ctk cdi list` shows the devices that this host has.",
    Cause.ULIMIT_TOO_HIGH: (
        "Lower the service's `ulimits`, and name `nofile` and `nproc` among them."
    ),
    Cause.NO_SESSION_FOLDER: NEEDS_A_LOGIN,
    Cause.PRIVILEGED_PORT: (
        "Rootless Podman cannot publish a low port on the host. Remove `ports`, which services "
        "do not need to reach each other, or give a host port of 1024 or more. An administrator "
        "can also lower the sysctl net.ipv4.ip_unprivileged_port_start."
    ),
    Cause.NO_KEYS_LEFT: (
        "The account has run out of kernel keys, not of disk. Lower --max-sandboxes, or ask an "
        "administrator to raise the sysctls kernel.keys.maxkeys and kernel.keys.maxbytes."
    ),
    Cause.NO_TUN_DEVICE: network_helpers.TUN_FIX,
    Cause.STALE_NAMES: (
        "The name server still lists the networks of containers that were killed, as at the end "
        "of a job. Remove those with `dash-sandboxes clean` or `podman rm`, and run again."
    ),
    Cause.NO_LABELS: (
        "That file system cannot hold SELinux labels. Remove `z` or `Z` from the mount, or move "
        "the files to a local disk."
    ),
    Cause.NO_SUCH_CPUS: "Change the service's `cpuset` to CPUs that this host has.",
    Cause.WRONG_ARCHITECTURE: "The image is for another architecture; install qemu-user-static.",
}


class PodmanDeployment:
    def __init__(self, store: ImageStore, plan: PodmanPlan, identity: Identity) -> None:
        self._store, self._host = store, store.host
        self._plan, self._identity = plan, identity
        self._names = Names(plan.project, identity.name)
        self._folder = reaper.temp_dir() / identity.name
        self._ticket = StoreAddress.current().watch()
        # What we made or tried to make, in order.
        self._services: list[str] = []
        self._started: list[PodmanContainer] = []
        self._shared: dict[Kind, list[str]] = {}
        ours = plan.own_networks
        self.gateway: Gateway | None = Gateway(ours, identity) if ours else None
        self._removing = asyncio.Lock()

    async def make_shared(self) -> None:
        project, ours = self._plan.project, stored_labels(self._identity)
        work = [self._make_volume(key, volume) for key, volume in project.volumes.items()]
        for key, flags in self._plan.network_flags.items():
            theirs = project.networks[key].labels if key in project.networks else {}
            labels = label_flags({**theirs, **ours})
            work.append(self._create("network", self._names.network(key), [*flags, *labels]))
        if self.gateway:
            work.append(self.gateway.open())
        await shielded(finish_all(*work))
        if networks.FORWARDER in self._plan.launches:
            await self.start(networks.FORWARDER)

    async def _make_volume(self, key: str, volume: Volume) -> None:
        if name := volume.external:
            if not await Podman().exists("volume", name):  # Podman would make an empty one
                raise StartupError(
                    f"The external volume {name} does not exist.",
                    remedy=f"Make it with `podman volume create {name}`.",
                )
            return
        # Before 4.6, Podman splits a volume's labels at commas.
        quote = csv_field if self._host.version < (4, 6) else str
        labels = {**volume.labels, **stored_labels(self._identity)}
        flags = [f"--opt={option}={value}" for option, value in volume.driver_opts.items()]
        flags += [f"--label={quote(f'{label}={value}')}" for label, value in labels.items()]
        await self._create("volume", self._names.volume(key), flags)

    async def _create(self, kind: Kind, name: str, flags: Sequence[str]) -> None:
        self._shared.setdefault(kind, []).append(name)
        try:
            await Podman().create(kind, name, flags)
        except EngineError as error:
            failure = failure_or_raise(error)
            raise StartupError(
                f"Could not make the {kind} {name}: {failure.reason}", remedy=_remedy(failure)
            ) from error

    async def start(self, service: str) -> PodmanContainer:
        launch, name = self._plan.launches[service], self._names.container(service)
        spec = launch.spec
        is_default = service == self._plan.project.default
        ours = stored_labels(
            self._identity, service, default=is_default, working_dir=spec.working_dir
        )
        flags = [
            f"--name={name}",
            *label_flags({**spec.service.labels, **ours}),
            *launch.flags,
            *await arguments.sample_flags(spec, self._names, self._host, self.gateway),
        ]
        folder = self._own_folder(spec.service)
        self._services.append(service)
        try:
            container_id = await _launch(launch, name, flags, folder)
        except EngineError as error:
            if self.gateway:
                self.gateway.require_alive()
            failure = failure_or_raise(error)
            if Cause.NO_IMAGE in failure.causes:
                self._store.forget(spec.image.id)
            raise StartupError(
                f"Service {service!r} could not start: {failure.reason}",
                service=service,
                remedy=_remedy(failure),
            ) from error
        await limits_in_force.confirm(self._host, container_id, spec.service.limits)
        has_network = not self.gateway and (self._plan.project.networks or self._plan.network_flags)
        container = PodmanContainer(
            name=name,
            id=container_id,
            spec=spec,
            lacks_working_dir=arguments.guest_makes_working_dir(spec),
            store=self._store,
            folder=folder,
            gateway=self.gateway,
            borrowed_helpers=network_helpers.borrowed(self._host) if has_network else (),
        )
        self._started.append(container)
        return container

    def _own_folder(self, service: Service) -> Path | None:
        with contextlib.suppress(OSError):
            if service.limits.memory:
                (self._folder / service.name).mkdir(mode=0o700, parents=True)
                return self._folder / service.name
        return None

    async def remove(self) -> None:
        await shielded(self._remove())

    async def _remove(self) -> None:
        async with self._removing:
            specs = {
                self._names.container(service): self._plan.launches[service].spec
                for service in reversed(self._services)
            }
            for name, spec in specs.items():
                if self._writes_outside(spec.service):
                    with contextlib.suppress(EngineError):
                        await Podman().stop(name, math.ceil(spec.stop_grace_period))
            while self._started:
                self._started.pop().kill_ahead_of_removal()
            try:
                await inventory.remove_known(
                    self._identity.name, {"container": [*specs], **self._shared}
                )
            finally:
                if self.gateway:
                    await self.gateway.close()
            self._services, self._shared = [], {}
            shutil.rmtree(self._folder, ignore_errors=True)
            self._ticket.release()

    def _writes_outside(self, service: Service) -> bool:
        """Only then can anyone tell whether it had time to stop."""
        return not service.idle and any(
            not mount.read_only
            and mount.source is not None
            and (mount.type == "bind" or self._is_shared_volume(mount.source))
            for mount in service.mounts
        )

    def _is_shared_volume(self, key: str) -> bool:
        volume = self._plan.project.volumes[key]
        return bool(volume.external or volume.driver_opts)

    async def keep(self) -> None:
        await inventory.keep(self._identity)
        if self.gateway:
            await self.gateway.keep()
        self._ticket.release()


async def _launch(launch: Launch, name: str, flags: list[str], folder: Path | None) -> str:
    """Gives the container's id."""
    spec, stdin, podman = launch.spec, launch.stdin, replace(launch.podman, cwd=folder)
    secrets = spec.written_secrets
    try:
        container_id = await podman.create_container(spec.image.id, flags, stdin, start=not secrets)
        if secrets:
            await podman.unpack(archives.of_secrets(secrets), name)
            await podman.start(name)
        return container_id
    except EngineError as error:
        failure = failure_or_raise(error)
        if Cause.NO_WORKING_DIR not in failure.causes:
            raise
    # Docker would have made it. The container is there, and has never run.
    await podman.unpack(archives.of_folder(spec.working_dir), name, to_user=spec.owns_working_dir)
    await podman.start(name)
    return failure.container_id


def _remedy(failure: Failure) -> str:
    return next((remedy for cause, remedy in _REMEDIES.items() if cause in failure.causes), DOCTOR)
