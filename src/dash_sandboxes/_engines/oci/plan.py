"""What `prepare` works out for a project: all that is the same for each of its samples."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..._errors import EngineError, UnsupportedError
from ..._images.claim import Claim
from ..._model import reach
from ..._model.plan import ContainerSpec, Plan, specify
from ..._model.project import Project
from ..._model.volumes import name_volumes
from .. import rlimits
from ..host_files import require_mount_sources
from ..podman import bind_access, networks
from ..podman.client import Podman, failure_or_raise
from ..podman.client.failures import missing_volume
from ..podman.client.launcher import launcher_of
from ..podman.host import Host
from ..podman.image_store import ImageStore
from ..podman.images import PodmanImage
from ..podman.layer_folders import folders_of
from ..shared_volumes import PodmanVolume
from ..worker.launcher import Launcher
from ..worker.planning import OwnNetworks, plan_networks
from ..worker.process import worker_of
from . import bundle, runtimes
from .bundle import Blueprint
from .unsupported import require_support


@dataclass(frozen=True)
class OciPlan(Plan[PodmanImage]):
    """In its `project`, every volume has a key."""

    blueprints: Mapping[str, Blueprint]
    launcher: Launcher
    own_networks: OwnNetworks | None
    external_volumes: Mapping[str, Path]


def draft(
    project: Project, host: Host, runtime: str | None
) -> tuple[dict[str, runtimes.Runtime], OwnNetworks | None]:
    """Whatever can be refused without an image is refused here, before any is built or pulled."""
    services = project.services.values()
    require_support(project)
    chosen = {each.name: runtimes.choose(each.runtime or runtime, host) for each in services}
    members = [each for each in services if reach.attachments(each)]
    ours = plan_networks(project, members, _launcher_on(host)) if members else None
    for service in services:
        require_mount_sources(ContainerSpec(service, PodmanImage()))
        rlimits.warn_of_inherited(service.ulimits)
        networks.warn_of_unused_hosts(service)
    return chosen, ours


async def make_plan(
    project: Project, store: ImageStore, runtime: str | None, claim: Claim
) -> OciPlan:
    host, launcher = store.host, _launcher_on(store.host)
    chosen, ours = draft(project, host, runtime)
    await worker_of(launcher)  # so that it gets ready while we look for the images
    images = await store.images_of(project, runtime, claim)
    project = name_volumes(project, images).project
    specs, blueprints = specify(project, images), {}
    for name, spec in specs.items():
        await bind_access.warn(spec, host)
        folders = await folders_of(spec.image, host)
        blueprints[name] = bundle.draw(spec, folders, chosen[name], host)
    await PodmanVolume.join_all(project, claim)
    named = {key: volume.external for key, volume in project.volumes.items() if volume.external}
    external = {key: await _folder_of_volume(name) for key, name in named.items()}
    return OciPlan(project, specs, blueprints, launcher, ours, external)


@functools.cache
def _launcher_on(host: Host) -> Launcher:
    return launcher_of(host.rootless)


async def _folder_of_volume(name: str) -> Path:
    try:
        (volume,) = await Podman().inspect_volumes([name])
    except EngineError as error:
        failure_or_raise(error)
        raise missing_volume(name) from error
    if volume.get("Options") or volume.get("Driver") != "local":  # only Podman would mount it
        raise UnsupportedError(
            f"The oci provider cannot use the volume {name}, which has a driver or options.",
            remedy="Mount its folder instead, or use the podman provider.",
        )
    return Path(volume["Mountpoint"])
