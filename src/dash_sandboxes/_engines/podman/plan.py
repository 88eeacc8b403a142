"""What `prepare` works out for a project: all that is the same for each of its samples."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ..._images.claim import Claim
from ..._model.plan import ContainerSpec, Plan, specify
from ..._model.project import Project, Service
from ..._model.reach import wants_host_gateway
from ..._model.volumes import Named, name_volumes
from .. import rlimits
from ..host_files import require_mount_sources
from ..shared_volumes import PodmanVolume
from ..worker.planning import OwnNetworks
from . import (
    arguments,
    bind_access,
    guest,
    mounts,
    networks,
    own_networks,
    privileges,
    root_folder,
    settings,
    variables,
)
from .client import Podman
from .host import Host
from .image_store import ImageStore
from .images import PodmanImage


@dataclass(frozen=True)
class Launch:
    """How to start one container, but for the flags that hold a sample's names."""

    spec: ContainerSpec[PodmanImage]
    podman: Podman
    flags: tuple[str, ...]
    stdin: bytes | None = field(repr=False)


@dataclass(frozen=True)
class PodmanPlan(Plan[PodmanImage]):
    launches: Mapping[str, Launch]
    network_flags: Mapping[str, tuple[str, ...]]  # for each network that a sample makes
    own_networks: OwnNetworks | None  # in place of those
    runtime: str | None
    named: Named  # the project, with a key for each volume that Podman makes by itself


def draft(
    project: Project, host: Host, runtime: str | None
) -> tuple[Project, OwnNetworks | None, dict[str, Launch]]:
    """Whatever can be refused without an image is refused here, before any is built or pulled."""
    project = own_networks.as_enforced(project, host, runtime)
    ours = own_networks.plan(project, host, runtime)
    networks.check(project, host, are_ours=bool(ours))
    if host.selinux and not host.remote:
        project = mounts.without_futile_labels(project)
    services = dict(project.services)
    if not ours and (forwarder := networks.forwarding_service(project, host)):
        services[forwarder.name] = forwarder
    early = {name: _without_image(each, host, runtime) for name, each in services.items()}
    return project, ours, early


async def make_plan(
    project: Project, store: ImageStore, runtime: str | None, claim: Claim
) -> PodmanPlan:
    host = store.host
    project, ours, early = draft(project, host, runtime)
    services = {name: launch.spec.service for name, launch in early.items()}
    guest_mount = await guest.mount_flag(host)

    images = await store.images_of(project, runtime, claim)
    await PodmanVolume.join_all(project, claim)
    specs, launches = specify(project, images), {}
    for name, launch in early.items():
        spec = specs.get(name) or ContainerSpec(services[name], images[project.default])
        await bind_access.warn(spec, host)
        flags = (guest_mount, *launch.flags, *arguments.image_flags(spec, host))
        launches[name] = replace(launch, spec=spec, flags=flags)
    network_flags = {
        key: tuple(networks.create_flags(key, network, host))
        for key, network in networks.to_create(replace(project, services=services)).items()
        if not ours
    }
    named = name_volumes(project, images)
    return PodmanPlan(project, specs, launches, network_flags, ours, runtime, named)


def _without_image(service: Service, host: Host, runtime: str | None) -> Launch:
    spec = ContainerSpec(replace(service, runtime=service.runtime or runtime), PodmanImage())
    global_flags = privileges.runtime_flags(spec.service.runtime, host)
    global_flags += root_folder.hook_flags(host)
    passed = variables.for_container(service.environment)
    flags = (*arguments.service_flags(spec, host), *passed.flags)
    if not host.remote:
        require_mount_sources(spec)
        rlimits.warn_of_inherited(service.ulimits)
        flags += tuple(mounts.nested_flags(spec))
        # Red Hat's systems would mount their subscription keys into every container.
        global_flags.append("--default-mounts-file=/dev/null")
    ours = settings.environment(
        host,
        spec.capabilities,
        reach_host=wants_host_gateway(service),
        keyring=not privileges.shares_keyring(service, host),
    )
    return Launch(spec, Podman(flags=global_flags, env={**passed.env, **ours}), flags, passed.stdin)
