"""What `prepare` works out for a project: all that is the same for each of its samples."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace

from ..._model.images import Image
from ..._model.plan import ContainerSpec, Plan, specify
from ..._model.project import Project, Service
from ..host_files import require_mount_sources
from . import arguments, guest, networks, privileges, settings, variables
from .host import Host
from .images import PodmanImage
from .variables import Invocation


@dataclass(frozen=True)
class Launch:
    """How to start one container, but for the flags that hold a sample's names."""

    spec: ContainerSpec[PodmanImage]
    global_flags: tuple[str, ...]  # they go before the subcommand
    invocation: Invocation


@dataclass(frozen=True)
class PodmanPlan(Plan[PodmanImage]):
    launches: Mapping[str, Launch]
    network_flags: Mapping[str, tuple[str, ...]]  # for each network that a sample makes


async def make_plan(
    project: Project,
    host: Host,
    runtime: str | None,
    get_images: Callable[[], Awaitable[dict[str, PodmanImage]]],
) -> PodmanPlan:
    """Whatever can be refused without an image is refused before any is built or pulled."""
    networks.check(project, host)
    services = dict(project.services)
    if forwarder := networks.forwarding_service(project, host):
        services[forwarder.name] = forwarder
    early = {name: _without_image(each, host, runtime) for name, each in services.items()}
    guest_mount = await guest.mount_flag(host)

    images = await get_images()
    specs, launches = specify(project, images), {}
    for name, (global_flags, invocation) in early.items():
        spec = specs.get(name) or ContainerSpec(services[name], images[project.default])
        flags = (guest_mount, *invocation.flags, *arguments.image_flags(spec, host))
        launches[name] = Launch(spec, global_flags, replace(invocation, flags=flags))
    network_flags = {
        key: tuple(networks.create_flags(key, network, host))
        for key, network in networks.to_create(replace(project, services=services)).items()
    }
    return PodmanPlan(project, specs, launches, network_flags)


def _without_image(
    service: Service, host: Host, runtime: str | None
) -> tuple[tuple[str, ...], Invocation]:
    spec = ContainerSpec(service, Image())
    global_flags = privileges.runtime_flags(service.runtime or runtime, host)
    passed = variables.for_container(service.environment)
    flags = (*arguments.service_flags(spec, host), *passed.flags)
    if not host.remote:
        require_mount_sources(spec)
        # Red Hat's systems would mount their subscription keys into every container.
        global_flags.append("--default-mounts-file=/dev/null")
    ours = settings.environment(host, spec.capabilities, reach_host=networks.wants_gateway(service))
    return tuple(global_flags), Invocation(flags, passed.stdin, {**passed.env, **ours})
