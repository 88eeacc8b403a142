"""Whose failure it is that a guest is gone: the sandbox's, which is scored, or the host's."""

import asyncio
import contextlib
from collections.abc import Sequence

from .._errors import EngineError, SandboxError, SandboxLostError, UnknownUserError
from .._model.engine import Container, ContainerState
from .._runtime.logs import logger
from .._runtime.redact import hiding, printable_lines, redact

_LOG_LINES = 30
_LOG_CHARACTERS = 8000
# How long an engine may take to notice that a container has died, or to restart it.
_SETTLE_SECONDS = 1.0


async def last_output(container: Container) -> str:
    """The end of its log, fit to show, or "". Call it inside `hiding`."""
    try:
        log = redact(await container.logs())  # before any cut, which could leave half a secret
    except SandboxError:
        return ""
    end = "\n".join(log.strip()[-_LOG_CHARACTERS:].splitlines()[-_LOG_LINES:])
    return printable_lines(end)[-_LOG_CHARACTERS:]


class Blame:
    """The channel's `Judge` for one container."""

    def __init__(self, container: Container, secrets: Sequence[tuple[str, str]]) -> None:
        self.container_died = False
        self._container = container
        self._secrets = secrets
        self._served: set[str | None] = set()
        self._logged: set[str] = set()
        self._logging = asyncio.Lock()
        self._is_checking = False

    def guest_started(self, user: str | None) -> None:
        self._served.add(user)
        self.container_died = False

    async def guest_ended(self) -> None:
        """A service may die with no call to tell of it, and its evidence belongs in the log."""
        if self._is_checking:
            return
        self._is_checking = True
        with hiding(self._secrets), contextlib.suppress(SandboxError):
            await asyncio.sleep(_SETTLE_SECONDS)
            state = await self._container.state()
            self.container_died = not state.running
            if not state.running and state.exit_code != 0:
                await self._lost(state, "")
        self._is_checking = False

    async def why_lost(
        self, reason: str | SandboxError, *, direct: bool, went_silent: bool
    ) -> SandboxError:
        with hiding(self._secrets):
            state = await self._container.state()
            if state.running and not state.exhausted and not direct:
                # With a client or a network in between, nothing shows that the sandbox did this.
                if reason or went_silent:
                    said = redact(str(reason)) or "it went silent"
                    return EngineError(f"Lost the connection to {self._container.name}: {said}")
                await self._container.raise_if_host_failed()
            what = "stopped answering" if went_silent else "was killed"
            return await self._lost(state, f"The sandbox's command runner {what}")

    async def why_not_started(
        self, user: str | None, reason: str | SandboxError, *, after_kill: bool, is_last_try: bool
    ) -> SandboxError | None:
        if isinstance(reason, UnknownUserError):
            if user in self._served or (user is None and self._served):
                who = f"user {user!r}" if user else "user"
                return SandboxLostError(f"The sandbox's {who} is gone from its /etc/passwd.")
            return reason
        with hiding(self._secrets):
            state = await self._container.state()
            if state.running and not is_last_try:
                return None
            # A start that fails right after a guest was killed meets whatever killed that one.
            was_killed = after_kill and not isinstance(reason, EngineError)
            if not state.running or state.exhausted or was_killed:
                return await self._lost(state, "The sandbox cannot start a command")
            said = redact(str(reason)) or "no reason given"
            return EngineError(
                f"Cannot open a channel into {self._container.name}: {said}",
                remedy="Run `dash-sandboxes doctor`.",
            )

    async def _lost(self, state: ContainerState, what: str) -> SandboxLostError:
        """The model gets the bare fact. The evidence goes to the log, once."""
        message = what if state.running else f"The sandbox is not running: {state.description}"
        message += f" ({state.exhausted})." if state.exhausted else "."
        self.container_died = not state.running
        kind = "guest" if state.running else "container"
        async with self._logging:  # a caller that went ahead might stop the sandbox, and this too
            if kind not in self._logged:
                lines = await last_output(self._container)
                tail = f"Its last log lines:\n{lines}" if lines else "It logged nothing."
                logger.warning("%s: %s %s", self._container.name, message, tail)
                self._logged.add(kind)
        return SandboxLostError(message)
