"""What the channel tells the core, which decides whose failure something is."""

from typing import NamedTuple, Protocol

from .._errors import EngineError, SandboxError
from .._model.evidence import EndpointUse, Room


class Ending(NamedTuple):
    """A call that its guest saw to the end, or that passed its deadline."""

    began: float  # by the loop's clock
    room: Room | None  # as it ended
    is_command: bool
    may_write: bool
    failed: bool
    signalled: bool  # by a signal that we did not send
    errno: int | None
    last_output: bytes


class Loss(NamedTuple):
    """A guest that is gone, or never came. The `reason` is what the engine said, or ""."""

    reason: str | SandboxError
    direct: bool = True
    went_silent: bool = False


class Judge(Protocol):
    """The default user is None. A method that raises ends the call that it was asked about."""

    async def before_launch(self) -> None: ...

    async def is_launch_blocked(self) -> bool:
        """Asked every second while a guest is late."""

    def guest_started(self, user: str | None, room: Room | None) -> None: ...

    async def guest_ended(self, fault: EngineError | None = None) -> None:
        """One ended unasked, perhaps with no call in flight to tell of it."""

    async def call_sent(self) -> None: ...

    async def review(self, ending: Ending) -> None:
        """Raises if the host may have had a hand in the call's result."""

    def review_endpoints(self, use: EndpointUse, *, failed: bool) -> None:
        """Likewise, for a command in a sandbox that has outside endpoints."""

    def review_lack_of_terminals(self, held: int | None) -> None:
        """Likewise, when none was free. `held` is how many the sandbox has, if it shows them."""

    async def why_silent(self) -> SandboxError | None:
        """None to go on waiting."""

    async def why_lost(self, loss: Loss) -> SandboxError:
        """The error for the calls of a guest that had greeted us."""

    async def why_not_started(
        self, user: str | None, loss: Loss, *, is_last_try: bool
    ) -> SandboxError | None:
        """None to try again."""
