"""The engine: plans a project for this host, and deploys the plan."""

from dataclasses import dataclass

from ..._images.claim import Claim
from ..._model.configs import ContainerConfig
from ..._model.engine import Identity, Progress
from ..._model.images import Snapshot
from ..._model.project import Project
from .deployment import PodmanDeployment
from .host import probe
from .image_store import ImageStore, store_of
from .plan import PodmanPlan, draft, make_plan


@dataclass(frozen=True)
class PodmanEngine:
    store: ImageStore
    runtime: str | None

    @property
    def server_cpus(self) -> int | None:
        host = self.store.host
        return int(host.info["host"]["cpus"]) if host.remote else None

    async def check(self, project: Project) -> Project:
        return draft(project, self.store.host, self.runtime)[0]

    async def fetch(self, project: Project, claim: Claim) -> None:
        await self.store.images_of(project, self.runtime, claim)

    async def prepare(self, project: Project, claim: Claim) -> PodmanPlan:
        return await make_plan(project, self.store, self.runtime, claim)

    async def deploy(
        self, plan: PodmanPlan, identity: Identity, progress: Progress
    ) -> PodmanDeployment:
        deployment = PodmanDeployment(self.store, plan, identity)
        try:
            await deployment.make_shared()
        except BaseException:
            await deployment.remove()
            raise
        return deployment

    async def snapshots(self) -> list[Snapshot]:
        return await self.store.snapshots.all()

    async def delete_snapshot(self, name: str) -> None:
        await self.store.snapshots.delete(name)


async def open_engine(config: ContainerConfig) -> PodmanEngine:
    return PodmanEngine(store_of(await probe()), getattr(config, "runtime", None))
