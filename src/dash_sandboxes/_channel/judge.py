"""What the channel asks of the core, which decides whose failure it is that a guest is gone."""

from typing import Protocol

from .._errors import SandboxError


class Judge(Protocol):
    """A `reason` is what the engine said was wrong, or "". The default user is None."""

    def guest_started(self, user: str | None) -> None: ...

    async def guest_ended(self) -> None:
        """One ended unasked, perhaps with no call in flight to tell of it."""

    async def why_lost(
        self, reason: str | SandboxError, *, direct: bool, went_silent: bool
    ) -> SandboxError:
        """The error for the calls of a guest that had greeted us."""

    async def why_not_started(
        self, user: str | None, reason: str | SandboxError, *, after_kill: bool, is_last_try: bool
    ) -> SandboxError | None:
        """None to try again. `after_kill`: its forerunner was lost, with no client in between."""
