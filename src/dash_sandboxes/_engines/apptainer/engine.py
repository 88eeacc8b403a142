"""Starting, keeping and removing a sample's instances."""

import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..._errors import EngineError, StartupError, host_errors
from ..._images.claim import Claim
from ..._model.engine import Container, Deployment, Identity, Progress
from ..._model.plan import ContainerSpec, Plan, specify
from ..._model.project import Project, Service
from ..._model.reach import owner_of_network
from ..._runtime.logs import not_enforced
from ..._runtime.once import per_process
from ..._runtime.paths import read_if_there
from ..._runtime.tasks import Tasks, finish_all, shielded
from .. import copying, pausing, rlimits
from ..engine import Engine
from ..labels import labels_of
from ..shared_volumes import ApptainerVolume
from ..worker.client import Gateway
from ..worker.planning import OwnNetworks
from . import as_root, commands, file_systems, gpus, networks, removal, switches, users
from .image import UnpackedImage
from .images import images_of
from .instance import Instance
from .inventory import record_in
from .sample_folder import Place, fill, upper_in
from .unsupported import require_support
from .volumes import Volumes

SCRATCH_REMEDY = "Set APPTAINER_TMPDIR to a folder on a local disk that has room."
LIMITS_REMEDY = "Apptainer applies none in our user namespace. Slurm or Podman can enforce them."


@dataclasses.dataclass(frozen=True)
class ApptainerPlan(Plan[UnpackedImage]):
    own_networks: OwnNetworks | None


async def specs_of(project: Project, claim: Claim) -> dict[str, ContainerSpec[UnpackedImage]]:
    specs = specify(project, await images_of(project, claim))
    for spec in specs.values():
        users.require_user(spec)
    return specs


class ApptainerEngine:
    def __init__(self) -> None:
        # What Apptainer said when it could not apply limits.
        self.cgroup_error: str | None = None

    async def check(self, project: Project) -> Project:
        require_support(project)
        networks.plan(project)
        return project

    async def fetch(self, project: Project, claim: Claim) -> None:
        await images_of(project, claim)

    async def prepare(self, project: Project, claim: Claim) -> ApptainerPlan:
        require_support(project)
        ours = networks.plan(project)
        specs = await specs_of(project, claim)
        await ApptainerVolume.join_all(project, claim)
        return ApptainerPlan(project, specs, ours)

    async def deploy(
        self, plan: ApptainerPlan, identity: Identity, progress: Progress
    ) -> Deployment:
        users.warn_of_lack(removal.scratch_root())
        rlimits.warn_of_inherited()
        deployment = _Deployment(self, plan, identity)
        try:
            if deployment.gateway:
                await deployment.gateway.open()
        except BaseException:
            await shielded(deployment.remove())
            raise
        return deployment


_shared = per_process(ApptainerEngine)


async def open_engine(config: object) -> Engine[ApptainerPlan]:
    commands.program()
    return _shared()


class _Deployment:
    def __init__(self, engine: ApptainerEngine, plan: ApptainerPlan, identity: Identity) -> None:
        self._engine, self._plan, self._identity = engine, plan, identity
        self._link = removal.links() / identity.name
        self._folder = removal.scratch_root() / f"dash-sandboxes-{os.urandom(8).hex()}"
        self._ticket = removal.register(self._link, self._folder)
        self._record = record_in(self._folder)
        self._tasks = Tasks()
        self._instances: dict[str, Instance] = {}
        self._has_folder = False
        self._volumes = Volumes(plan.project, self._folder)
        self.gateway = Gateway(plan.own_networks, identity) if plan.own_networks else None

    async def start(self, service: str) -> Container:
        spec, identity = self._plan.containers[service], self._identity
        default = service == self._plan.project.default
        name, folder = self._name_of(service), self._folder_of(service)
        labels = labels_of(identity, service, default=default, working_dir=spec.working_dir)
        with host_errors(f"set up the sandbox's files in {folder}", SCRATCH_REMEDY):
            self._make_folder()
            self._record.add(name, labels | {"user": spec.user, "image": spec.image.id})
            self._make_link()
            volumes = await self._volumes.binds(spec)
            setup = fill(folder, spec, self._place(spec.service), volumes)
            # Only now, since it notes which folders its layers are.
            instance = self._instances[name] = Instance(name, folder, spec, self.gateway)
            await self._launch(instance, spec.service, setup)
            instance.observe(*self._volumes.own(spec, volumes), is_fork=self._volumes.are_forked)
            if setup.why_fuse and (init := instance.init):
                file_systems.require_fuse(read_if_there(f"/proc/{init.pid}/mounts"), setup.why_fuse)
            if spec.service.gpus:
                await gpus.register_driver(commands.InstanceCommands(name, folder))
            await instance.start_service(self._tasks)
        if identity.keep:
            self._ticket.release()
        return instance

    def _name_of(self, service: str) -> str:
        name = self._identity.name
        return name if service == self._plan.project.default else f"{name}-{service}"

    def _folder_of(self, service: str) -> Path:
        return removal.folder_of(self._name_of(service), self._identity.name, self._folder)

    def _make_folder(self) -> None:
        if not self._has_folder:
            self._folder.mkdir(mode=0o700)
            self._has_folder = True

    async def fork(self, identity: Identity, services: Sequence[str]) -> Deployment:
        fork = _Deployment(self._engine, self._plan, identity)
        fork._volumes.are_forked = True
        folders = [(self._folder_of(name), fork._folder_of(name)) for name in services]
        pairs = [(upper_in(ours), upper_in(its)) for ours, its in folders]
        if self._volumes.folder.exists():
            pairs.append((self._volumes.folder, fork._volumes.folder))
        try:
            with host_errors(f"set up the fork's files in {fork._folder}", SCRATCH_REMEDY):
                fork._make_folder()
                for _, target in pairs:
                    target.parent.mkdir(parents=True, exist_ok=True)
            async with pausing.all_paused(self._instances.values()):
                await finish_all(*(_copy(source, target) for source, target in pairs))
            if fork.gateway:
                await fork.gateway.open()
        except BaseException:
            await shielded(fork.remove())
            raise
        return fork

    def _place(self, service: Service) -> Place:
        owner, gateway = owner_of_network(self._plan.project, service), self.gateway
        if not (gateway and owner.name in gateway.namespaces):
            return Place(is_hosts=owner.network_mode == "host")
        gateway.require_alive()
        user = gateway.user_namespace if os.geteuid() else None
        return Place(
            namespaces={"user": user, "network": gateway.namespaces[owner.name]},
            addresses=gateway.layout.members[owner.name].addresses,
        )

    def _make_link(self) -> None:
        if not self._link.is_symlink():  # someone may have deleted the whole state folder
            (removal.links() / self._link.name).symlink_to(self._folder)

    async def _launch(self, instance: Instance, service: Service, setup: commands.Setup) -> None:
        limits, engine = commands.limit_options(service.limits), self._engine
        if limits and not engine.cgroup_error:
            limited = dataclasses.replace(setup, options=[*setup.options, *limits.values()])
            if (said := await instance.launch(limited)) is None:
                return
            if not (cause := re.search("(?im)^(?:.*: )?(.*(cgroup|systemd|dbus).*)$", said)):
                raise _start_failure(service, setup, said)
            engine.cgroup_error = cause[1].strip()
            await removal.stop(instance.name, None)
        if limits:
            not_enforced(
                f"Apptainer cannot enforce these limits on this host: {', '.join(limits)} "
                f"({engine.cgroup_error}). {LIMITS_REMEDY}"
            )
        if said := await instance.launch(setup):
            raise _start_failure(service, setup, said)

    async def remove(self) -> None:
        await self._tasks.close()
        inits = {name: instance.known_init for name, instance in self._instances.items()}
        try:
            await removal.remove(self._link, self._folder, inits)
        finally:
            if self.gateway:
                await self.gateway.close()
        self._ticket.release()

    async def keep(self) -> None:
        await self._tasks.close()
        with host_errors(f"keep the sandbox {self._identity.name}"):
            if self._folder.exists():
                self._make_link()
                self._record.hand_over()
        if self.gateway:
            await self.gateway.keep()
        self._ticket.release()


async def _copy(source: Path, target: Path) -> None:
    options = {"timeout": None, "ends_with_us": True}
    done = await as_root.run_job("copy", target, str(source), *copying.SCRIPT, **options)
    if not done.ok:
        problem = f"Could not copy the sandbox's files: {done.error_text}"
        raise EngineError(problem, remedy=copying.REMEDY)


def _start_failure(service: Service, setup: commands.Setup, said: str) -> StartupError:
    said = re.sub(r"\x1b\[\d*m\n?", "", said)  # its starter colours what it prints
    if setup.why_fuse and re.search("(?i)fuse|overlay|image driver", said):
        said, remedy = f"{said}\n{setup.why_fuse}.", file_systems.REMEDY
    elif "overlay" in said:
        remedy = SCRATCH_REMEDY
    else:
        remedy = switches.remedy_after(said) or commands.DOCTOR
    return StartupError(
        f"Apptainer could not start service {service.name!r}: {said}",
        service=service.name,
        remedy=remedy,
    )
