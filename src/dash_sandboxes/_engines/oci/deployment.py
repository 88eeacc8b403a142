"""One sample's folder, containers and networks."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from ..._errors import ImageError, StartupError, host_errors
from ..._model import reach
from ..._model.engine import Identity
from ..._model.plan import random_hostname
from ..._model.project import Service
from ..._model.volumes import own_volumes, writes_outside
from ..._runtime import reaper
from ..._runtime.tasks import shielded
from .. import pausing
from ..host_files import key_of
from ..labels import labels_of
from ..layers import make_layer
from ..podman import limits_in_force
from ..podman.image_store import ImageStore
from ..worker.client import Gateway
from . import bundle, inventory
from .client import Monitor, monitor_of
from .container import OciContainer
from .folders import make_known, record_in, upper_in
from .plan import OciPlan

_REMEDY = "Check that Podman's store has room; `dash-sandboxes doctor` shows where it is."


async def deploy(
    store: ImageStore,
    plan: OciPlan,
    identity: Identity,
    fill: Callable[["OciDeployment"], Awaitable[None]] | None = None,
) -> "OciDeployment":
    deployment = OciDeployment(store, plan, identity, await monitor_of(plan.launcher))
    try:
        deployment.make_folder()
        await (fill or OciDeployment.make_volumes)(deployment)
        if deployment.gateway:
            await deployment.gateway.open()
    except BaseException:
        await deployment.remove()
        raise
    return deployment


class OciDeployment:
    def __init__(
        self, store: ImageStore, plan: OciPlan, identity: Identity, monitor: Monitor
    ) -> None:
        self._store, self._plan, self._identity, self._monitor = store, plan, identity, monitor
        home = Path(store.host.info["store"]["graphRoot"], "dash-sandboxes")
        self._folder = home / f"{identity.name}@{reaper.run_id()}"
        self._ticket = inventory.watch(plan.launcher, home)
        self._record = record_in(self._folder)
        self._folders = {name: self._folder / secrets.token_hex(32) for name in plan.blueprints}
        own = {key: self._folder / "volumes" / key_of(key) for key in plan.project.volumes}
        self._volumes = own | dict(plan.external_volumes)
        self._hostnames: dict[str, str] = {}
        self._containers: dict[str, OciContainer] = {}
        self._is_fork = False
        self._removing = asyncio.Lock()
        self.gateway = Gateway(plan.own_networks, identity) if plan.own_networks else None

    def make_folder(self) -> None:
        with host_errors(f"make {self._folder}", _REMEDY):
            self._folder.parent.mkdir(mode=0o700, exist_ok=True)
            make_known(self._folder.parent)
            self._folder.mkdir(mode=0o700)

    @property
    def _own_volumes(self) -> list[Path]:
        return [each for each in self._volumes.values() if each.is_relative_to(self._folder)]

    async def make_volumes(self) -> None:
        with host_errors(f"make the volumes in {self._folder}", _REMEDY):
            for volume in self._own_volumes:
                volume.mkdir(parents=True)
                volume.chmod(0o755)

    async def start(self, service: str) -> OciContainer:
        blueprint, folder, host = (
            self._plan.blueprints[service],
            self._folders[service],
            self._store.host,
        )
        spec, name = blueprint.spec, f"{self._identity.name}-{service}"
        is_default = service == self._plan.project.default
        labels = labels_of(
            self._identity, service, default=is_default, working_dir=spec.working_dir
        )
        with host_errors(f"set up the sandbox's files in {self._folder}", _REMEDY):
            self._record.add(name, labels | {"id": folder.name, "image": spec.image.id})
            if not self._is_fork:
                folder.mkdir()
                make_layer(upper_in(folder), [*map(Path, blueprint.layers)])

        def draw(*, fills: bool = False) -> None:
            """Anew for each start, since those that lend it a namespace may have restarted."""
            with host_errors(f"set up the sandbox's files in {self._folder}", _REMEDY):
                bundle.write(folder, blueprint, self._place(spec.service), host, fills=fills)

        draw(fills=not self._is_fork)
        container = OciContainer(
            name, folder, blueprint, self._store, self._monitor, self.gateway, draw
        )
        self._containers[service] = container
        volumes = own_volumes(self._plan.project, service)
        try:
            await container.start(
                {target: self._volumes[key] for target, key in volumes.items()},
                is_fork=self._is_fork,
            )
        except ImageError:
            self._store.forget(spec.image.id)
            raise
        await limits_in_force.confirm(host, folder.name, spec.service.limits, container.pid)
        return container

    def _place(self, service: Service) -> bundle.Place:
        owner, gateway = reach.owner_of_network(self._plan.project, service), self.gateway
        on_hosts_network = owner.network_mode == "host"
        joined, addresses = {}, list[str]()
        if gateway and owner.name in gateway.namespaces:
            joined["network"] = gateway.namespaces[owner.name]
            addresses = gateway.layout.members[owner.name].addresses
        elif owner is not service and not on_hosts_network:
            joined["network"] = f"/proc/{self._pid_of(owner.name, service)}/ns/net"
        lenders = {
            kind: self._pid_of(mode.removeprefix("service:"), service)
            for kind, mode in {"pid": service.pid, "ipc": service.ipc}.items()
            if mode and mode.startswith("service:")
        }
        joined |= {kind: f"/proc/{pid}/ns/{kind}" for kind, pid in lenders.items()}
        usual = os.uname().nodename if on_hosts_network else random_hostname()
        hostname = service.hostname or self._hostnames.get(owner.name) or usual
        self._hostnames[service.name] = os.uname().nodename if service.uts == "host" else hostname
        return bundle.Place(
            hostname=self._hostnames[service.name],
            shm_from=lenders.get("ipc"),
            joined=joined,
            is_online=reach.reach_of(self._plan.project, service) == "online",
            addresses=addresses,
            on_hosts_network=on_hosts_network,
            network_owner=self._folders[owner.name],
            volumes=self._volumes,
        )

    def _pid_of(self, other: str, service: Service) -> int:
        container = self._containers.get(other)
        if not (container and container.is_alive):
            raise StartupError(
                f"Service {service.name!r} shares a namespace with {other!r}, which has ended.",
                service=service.name,
            )
        return container.pid

    async def fork(self, identity: Identity, services: Sequence[str]) -> "OciDeployment":
        async def fill(fork: OciDeployment) -> None:
            fork._is_fork = True
            pairs = [
                (upper_in(self._folders[name]), upper_in(fork._folders[name])) for name in services
            ]
            with host_errors(f"write to {fork._folder}", _REMEDY):
                for name in services:
                    fork._folders[name].mkdir()
                    written = bundle.secrets_in(self._folders[name])
                    pairs += [(each, fork._folders[name] / each.name) for each in written]
            if self._own_volumes:
                pairs.append((self._folder / "volumes", fork._folder / "volumes"))
            async with pausing.all_paused(self._containers.values()):
                await self._monitor.call(
                    "copy", fork._folder, pairs=[[*map(str, p)] for p in pairs]
                )

        return await deploy(self._store, self._plan, identity, fill)

    async def remove(self) -> None:
        await shielded(self._remove())

    async def _remove(self) -> None:
        async with self._removing:
            for container in reversed(self._containers.values()):
                await container.end_restarts()
                if writes_outside(self._plan.project, container.spec.service):
                    await container.stop_politely()
            await self._let_go()
            try:
                monitor = await monitor_of(self._plan.launcher)
                await monitor.call("remove", self._folder)
            finally:
                if self.gateway:
                    await self.gateway.close()
            self._ticket.release()

    async def _let_go(self) -> None:
        while self._containers:
            await self._containers.popitem()[1].let_go()

    async def keep(self) -> None:
        await self._let_go()
        with host_errors(f"keep the sandbox {self._identity.name}"):
            if self._folder.exists():
                make_known(self._folder.parent)
                self._record.hand_over()
        if self.gateway:
            await self.gateway.keep()
        self._ticket.release()
