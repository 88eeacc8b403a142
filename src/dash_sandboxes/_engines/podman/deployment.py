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
from ..._model.plan import ContainerSpec
from ..._model.project import Service, Volume
from ..._model.volumes import as_filled, own_volumes, writes_outside
from ..._runtime import reaper
from ..._runtime.tasks import finish_all, shielded
from .. import first_process
from ..first_process import FirstGuest
from ..shelves import lone_claim
from ..worker.client import Gateway
from . import archives, arguments, forking, inventory, limits_in_force, network_helpers, networks
from .client import Cause, Podman, StoreAddress, failure_or_raise
from .client.commands import volume_flags
from .client.failures import missing_volume, remedy_for
from .container import PodmanContainer
from .forking import ForkImages
from .image_store import ImageStore
from .images import PodmanImage
from .inventory import label_flags, stored_labels
from .layer_folders import copies_images, folders_of
from .names import Names
from .plan import Launch, PodmanPlan, make_plan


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
        self._first_guests: list[FirstGuest] = []
        self._images: ForkImages | None = None
        # For a fork: the folders of the images on which the first of its line started.
        self._first_images: dict[str, Sequence[Path]] = {}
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
                raise missing_volume(name)
            return
        labels = {**volume.labels, **stored_labels(self._identity)}
        flags = volume_flags(volume.driver_opts, labels, self._host.version)
        await self._create("volume", self._names.volume(key), flags)

    async def _create(self, kind: Kind, name: str, flags: Sequence[str]) -> None:
        self._shared.setdefault(kind, []).append(name)
        try:
            await Podman().create(kind, name, flags)
        except EngineError as error:
            failure = failure_or_raise(error)
            raise StartupError(
                f"Could not make the {kind} {name}: {failure.reason}",
                remedy=remedy_for(failure.output),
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
        is_tasks, image_folders = service != networks.FORWARDER, await self._image_folders(spec)
        self._services.append(service)
        guest = FirstGuest() if self._comes_with_guest(launch) else None
        self._first_guests += filter(None, [guest])
        try:
            container_id = await _launch(launch, name, flags, folder, guest)
        except EngineError as error:
            if self.gateway:
                self.gateway.require_alive()
            failure = failure_or_raise(error)
            if Cause.NO_IMAGE in failure.causes:
                self._store.forget(spec.image.id)
            raise StartupError(
                f"Service {service!r} could not start: {failure.reason}",
                service=service,
                remedy=remedy_for(failure.output),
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
            first_guest=guest,
            borrowed_helpers=network_helpers.borrowed(self._host) if has_network else (),
            volumes=[*own_volumes(self._plan.named.project, service)] if is_tasks else (),
            image_folders=image_folders,
            is_fork=self._images is not None,
        )
        self._started.append(container)
        return container

    async def _image_folders(self, spec: ContainerSpec[PodmanImage]) -> Sequence[Path]:
        if known := self._first_images.get(spec.service.name):
            return known
        # With other ids, every file in the container's copy has another owner.
        if copies_images(self._host) and not self._host.remote and spec.service.has_usual_ids:
            return [*map(Path, await folders_of(spec.image, self._host))]
        return ()

    def _comes_with_guest(self, launch: Launch) -> bool:
        """Not if `podman start` may run it: that has no descriptor to pass, and passes its own."""
        spec, service = launch.spec, launch.spec.service
        made_dirs = ("/", spec.image.working_dir)
        return (
            self._host.passes_descriptors
            # A shell passes the descriptor, and would drop or change some of these.
            and not service.environment.keys() & launch.podman.env.keys()
            and first_process.can_start_guest(spec)
            and service.name != networks.FORWARDER
            and (spec.working_dir in made_dirs or arguments.guest_makes_working_dir(spec))
            and not (spec.written_secrets or service.restart != "no" or self._identity.keep)
        )

    async def fork(self, identity: Identity, services: Sequence[str]) -> "PodmanDeployment":
        plan, store = self._plan, self._store
        project, origins = plan.named
        ids = {name: spec.image.id for name, spec in plan.containers.items()}
        users = {m.source: name for name, its in project.services.items() for m in its.mounts}
        sources = {
            key: source
            for key, volume in project.volumes.items()
            if volume.is_own_folder and (source := await self._volume_name(key, origins.get(key)))
        }
        copied = {key: forking.keeping_its_owner(project.volumes[key]) for key in sources}
        to_make = replace(project, volumes={**project.volumes, **copied})
        fork = PodmanDeployment(store, replace(plan, project=to_make), identity)
        started = {each.spec.service.name: each.image_folders for each in self._started}
        fork._first_images = self._first_images | started
        volumes = forking.VolumeCopier(self._host, identity)
        for key, source in sources.items():
            volumes.add(source, fork._names.volume(key), ids[users.get(key, project.default)])
        running = [each for each in self._started if each.spec.service.name in services]
        images = fork._images = ForkImages(store) if running or not self._images else self._images
        images.users.add(identity.name)
        try:
            await fork.make_shared()
            await forking.save(running, images, volumes)
            moved = {
                name: project.services[name].on_image(image)
                for name, image in (ids | images.by_service).items()
            }
            forked = as_filled(replace(project, services={**project.services, **moved}), sources)
            async with contextlib.aclosing(lone_claim()) as claim:  # the core holds it all too
                fork._plan = await make_plan(forked, store, plan.runtime, claim)
        except BaseException:
            await fork.remove()
            raise
        return fork

    async def _volume_name(self, key: str, origin: tuple[str, str] | None) -> str | None:
        if origin is None:
            return self._names.volume(key)
        return await forking.anonymous_volume(self._names.container(origin[0]), origin[1])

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
                if writes_outside(self._plan.project, spec.service):
                    with contextlib.suppress(EngineError):
                        await Podman().stop(name, math.ceil(spec.stop_grace_period))
            while self._first_guests:
                self._first_guests.pop().close()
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
            if self._images:
                await self._images.leave(self._identity.name)
            shutil.rmtree(self._folder, ignore_errors=True)
            self._ticket.release()

    async def keep(self) -> None:
        await inventory.keep(self._identity)
        if self.gateway:
            await self.gateway.keep()
        self._ticket.release()


async def _launch(
    launch: Launch, name: str, flags: list[str], folder: Path | None, guest: FirstGuest | None
) -> str:
    """Gives the container's id."""
    spec, stdin, podman = launch.spec, launch.stdin, replace(launch.podman, cwd=folder)
    secrets = spec.written_secrets
    try:
        if guest:
            with guest.carrier:
                return await podman.run_with_socket(spec.image.id, flags, stdin, guest.carrier)
        container_id = await podman.create_container(spec.image.id, flags, stdin, start=not secrets)
        if secrets:
            # Only `run` gets --passwd=false, so Podman may add a numeric user to /etc/passwd here.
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
