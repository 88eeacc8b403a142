"""The engine: plans a project for this host, and deploys the plan."""

from dataclasses import dataclass

from ..._images.claim import Claim
from ..._model.configs import ContainerConfig
from ..._model.engine import Identity, Progress
from ..._model.images import Snapshot
from ..._model.project import Project
from ..podman.host import probe
from ..podman.image_store import ImageStore, store_of
from . import layers
from .deployment import OciDeployment, deploy
from .plan import OciPlan, draft, make_plan


@dataclass(frozen=True)
class OciEngine:
    store: ImageStore
    runtime: str | None

    async def check(self, project: Project) -> Project:
        draft(project, self.store.host, self.runtime)
        return project

    async def fetch(self, project: Project, claim: Claim) -> None:
        await self.store.images_of(project, self.runtime, claim)

    async def prepare(self, project: Project, claim: Claim) -> OciPlan:
        return await make_plan(project, self.store, self.runtime, claim)

    async def deploy(self, plan: OciPlan, identity: Identity, progress: Progress) -> OciDeployment:
        return await deploy(self.store, plan, identity)

    async def snapshots(self) -> list[Snapshot]:
        return await self.store.snapshots.all()

    async def delete_snapshot(self, name: str) -> None:
        await self.store.snapshots.delete(name)


async def open_engine(config: ContainerConfig) -> OciEngine:
    host = await probe()
    layers.require_usable(host)
    return OciEngine(store_of(host), getattr(config, "runtime", None))
