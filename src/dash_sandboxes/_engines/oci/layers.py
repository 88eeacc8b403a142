"""Podman's store, from which a container's layers come and into which a snapshot goes."""

import contextlib
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from ..._errors import UnsupportedError
from ..._model.engine import Identity
from ..._model.images import Snapshot
from ..._model.plan import ContainerSpec
from ..._runtime.paths import read_if_there
from ..._runtime.tasks import shielded
from ..podman import arguments, settings
from ..podman.client import Podman, StoreAddress
from ..podman.host import Host
from ..podman.image_store import ImageStore
from ..podman.images import PodmanImage
from ..podman.inventory import label_flags, stored_labels
from ..podman.layer_folders import copies_images

_INSTEAD = "Use the podman provider."
_DRAFT = "draft"


def require_usable(host: Host) -> None:
    store = host.info["store"]
    if host.remote:
        raise UnsupportedError(
            "The oci provider starts containers on this machine, and Podman here is remote.",
            remedy=f"{_INSTEAD} Or run on the server, without CONTAINER_HOST.",
        )
    if store["graphDriverName"] not in ("overlay", "vfs"):
        raise UnsupportedError(
            f"The oci provider cannot read a store whose driver is {store['graphDriverName']}.",
            remedy=_INSTEAD,
        )
    # Such a store marks deleted files in a way that the kernel does not know.
    is_marked = Path(store["graphRoot"], "overlay/.has-mount-program")
    has_program = any("mount_program" in key for key in store.get("graphOptions") or ())
    if has_program or read_if_there(is_marked).strip() == "true":
        raise UnsupportedError(
            "The oci provider cannot read a store that was made for fuse-overlayfs.",
            remedy=f"{_INSTEAD} Or, on Linux 5.13 or later, take `mount_program` out of "
            "storage.conf and run `podman system reset`, which deletes all your images.",
        )


async def save(
    store: ImageStore,
    spec: ContainerSpec[PodmanImage],
    export: Callable[[str, bool], Awaitable[None]],
    name: str,
    *,
    temporary: bool,
) -> Snapshot:
    """Through a container of Podman's that never runs. `export` puts the files in its folder."""
    host = store.host
    async with _draft(spec, host) as draft:
        if is_whole := copies_images(host):
            folder = await Podman().vfs_folder("container", draft, rootless=host.rootless)
        else:
            folder = (await Podman().inspect(draft))["GraphDriver"]["Data"]["UpperDir"]
        await export(folder, is_whole)
        return await store.snapshots.take(draft, spec, name, temporary=temporary, pause=False)


@contextlib.asynccontextmanager
async def _draft(spec: ContainerSpec[PodmanImage], host: Host) -> AsyncIterator[str]:
    identity = Identity(name=f"snapshot-{secrets.token_hex(8)}")
    name, ticket = f"{identity.name}-{_DRAFT}", StoreAddress.current().watch()
    flags = [
        *(f"--name={name}", "--pull=never", "--network=none", "--http-proxy=false"),
        *label_flags(stored_labels(identity, _DRAFT)),
        *arguments.image_flags(spec, host),
    ]
    podman = Podman(env=settings.environment(host, spec.capabilities))
    try:
        await podman.create_container(spec.image.id, flags, None, start=False)
        yield name
    finally:
        await shielded(Podman().remove("container", [name]))
        ticket.release()
