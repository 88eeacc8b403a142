"""What an engine does. Its coroutines run on the private loop, and raise only `SandboxError`s."""

from typing import Any, Protocol, TypeVar

from .._images.bundle import Bundled, Reader, Writer
from .._images.claim import Claim
from .._model.engine import Deployment, Identity, Progress
from .._model.plan import Plan
from .._model.project import Project

AnyPlan = TypeVar("AnyPlan", bound=Plan[Any])


class Bundling(Protocol):
    """An engine's module."""

    EXPORTS_WHAT_IT_FETCHED: bool

    async def export(self, project: Project, claim: Claim, bundle: Writer) -> None: ...

    async def take_in(self, image: Bundled, bundle: Reader, claim: Claim) -> None: ...


class Engine(Protocol[AnyPlan]):
    async def check(self, project: Project) -> Project:
        """Refuse what can be refused without an image, and give it as it will be run.

        It must be quick, since a task may have 500.
        """

    async def fetch(self, project: Project, claim: Claim) -> None:
        """Get each image once, however many ask at once. Nothing else of `project` matters."""

    async def prepare(self, project: Project, claim: Claim) -> AnyPlan:
        """Both of those, and the plan. Called before every `deploy`, so a repeat must be cheap."""

    async def deploy(self, plan: AnyPlan, identity: Identity, progress: Progress) -> Deployment:
        """Make what the services share. If it fails or is cancelled, it leaves nothing."""
