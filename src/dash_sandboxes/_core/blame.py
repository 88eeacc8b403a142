"""Gathers the evidence about one container's failures, when they happen. `verdicts.py` decides."""

import asyncio
import contextlib
import errno
import math
import time
from collections.abc import Sequence
from typing import Any

from .._channel.judge import Ending, Loss
from .._errors import EngineError, ImageError, SandboxError, SandboxLostError, UnknownUserError
from .._model.engine import Container, ContainerState
from .._model.evidence import EndpointUse, Inside, Room
from .._runtime.logs import logger
from .._runtime.redact import hiding, printable_lines, redact
from . import runnable, verdicts
from .meter import Meter
from .store import StoreUse

_LOG_LINES = 30
_LOG_CHARACTERS = 8000
# How long an engine may take to notice that a container has died, or to restart it.
_SETTLE_SECONDS = 1.0
# Calls that succeed, and follow each other with no gap, share a look at the host for a moment.
# Under Slurm a look is a round trip.
_NO_GAP_SECONDS = 0.002
_SHARED_LOOK_SECONDS = 0.025
# A container that dies this soon after the store was full may have died of it.
_DYING_SECONDS = 5.0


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

    def __init__(
        self,
        container: Container,
        secrets: Sequence[tuple[str, str]],
        store: StoreUse | None = None,
        services: Sequence["Blame"] = (),
        meter: Meter | None = None,
    ) -> None:
        """`services` are all those of its sandbox: a command may fail for the loss of any."""
        self.container_died = False
        self._container = container
        self._secrets = secrets
        self._store = store or StoreUse()
        self._services = services
        self._meter = meter or Meter(container)
        self._host_fault: EngineError | None = None
        self._served: set[str | None] = set()
        self._at_first = self._before = Inside()
        self._next_look_at = self._last_call_ended = -math.inf
        self._last_call_began = math.inf
        self._filled_store_unseen = False
        self._has_lost_a_guest = False
        self._blocked: str | None = None
        self._logged: set[str] = set()
        self._logging = asyncio.Lock()
        self._checking = asyncio.Lock()
        self._is_unproven = runnable.is_foreign(container)

    async def settled(self) -> None:
        """Wait until it is known how it ended, if a guest has just been lost."""
        async with self._checking:
            pass

    @property
    def _stopped_by_us(self) -> SandboxError | None:
        """It then looks like the host's doing, and is not."""
        return self._meter.why_stopped

    async def before_launch(self) -> None:
        if error := self._stopped_by_us:
            raise error
        self._blocked = None
        self._before = await self._container.look_inside()
        if not self._served:
            self._at_first = self._before

    async def is_launch_blocked(self) -> bool:
        now = await self._container.look_inside()
        # Kept, because giving up on the launch may remove what shows it.
        self._blocked = verdicts.is_blocked(self._at_first, self._before, now)
        return bool(self._served and self._blocked)

    def guest_started(self, user: str | None, room: Room | None) -> None:
        self._served.add(user)
        self._filled_store_unseen = False
        self.container_died = False
        if room:
            self._store.join(self._container.machine, room)

    async def guest_ended(self, fault: EngineError | None = None) -> None:
        """A service may die with no call to tell of it, and its evidence belongs in the log."""
        self._host_fault = self._host_fault or fault
        self._has_lost_a_guest = True
        if self._stopped_by_us:
            self.container_died = True
            return
        if self._checking.locked():
            return
        async with self._checking:
            with hiding(self._secrets), contextlib.suppress(SandboxError):
                await self._meter.look()  # its cgroup is about to go
                await asyncio.sleep(_SETTLE_SECONDS)
                state = await self._container.state()
                self.container_died = not state.running
                if not state.running and (state.exit_code != 0 or state.by_host):
                    verdict = await self._verdict(Loss(""), state, has_greeted=True)
                    # A pause may be our own, and ends.
                    if isinstance(verdict, EngineError) and not state.paused:
                        self._host_fault = verdict

    async def call_sent(self) -> None:
        """Looking while the guest works costs a short call nothing."""
        now = time.monotonic()
        if now > min(self._last_call_ended + _NO_GAP_SECONDS, self._next_look_at):
            await self._look_at_host(signalled=False)

    async def _look_at_host(self, *, signalled: bool) -> None:
        await self._container.raise_if_host_failed(signalled=signalled)
        self._next_look_at = time.monotonic() + _SHARED_LOOK_SECONDS

    async def review(self, ending: Ending) -> None:
        self._last_call_began = ending.began
        if ending.failed or time.monotonic() > self._next_look_at:
            await self._look_at_host(signalled=ending.signalled)
            if ending.is_command:
                await self._meter.look()
        if ending.may_write:
            await self._meter.check_disk()
        if error := self._stopped_by_us:
            raise error
        self._last_call_ended = time.monotonic()
        for other in self._services:
            if other is not self:
                await other._raise_if_lost_to_host(look=ending.failed)
        if ending.signalled:  # so that this kill is no evidence about a later failure
            self._before = await self._container.look_inside()
        if ending.may_write and await self._store.filler_during(ending) == "host":
            raise verdicts.full_store()
        if self._is_unproven and ending.is_command:
            self._review_foreign_image(ending)

    async def _raise_if_lost_to_host(self, *, look: bool) -> None:
        async with self._checking:
            if self._host_fault:
                raise self._host_fault
        if look:
            await self._container.raise_if_host_failed()

    def _review_foreign_image(self, ending: Ending) -> None:
        """One that has no shell shows only now whether the host can run it."""
        self._is_unproven = ending.errno is not None
        if ending.errno == errno.ENOEXEC:
            problem, remedy = runnable.mismatch(self._container)
            raise ImageError(f"The sandbox cannot run anything: {problem}.", remedy=remedy)

    def review_endpoints(self, use: EndpointUse, *, failed: bool) -> None:
        if error := verdicts.of_endpoints(use, failed=failed):
            raise error

    def review_lack_of_terminals(self, held: int | None) -> None:
        if error := verdicts.of_lack_of_terminals(held):
            raise error

    async def why_silent(self) -> SandboxError | None:
        """A starved guest comes back, so only the host's doing ends the wait early."""
        with hiding(self._secrets):
            try:
                state = await self._container.state()
            except SandboxError:  # the engine may be slow for the same reason
                return None
            if state.running:
                return None
            return await self._verdict(Loss("", went_silent=True), state, has_greeted=True)

    async def why_lost(self, loss: Loss) -> SandboxError:
        with hiding(self._secrets):
            await self._container.raise_if_host_failed(signalled=True)
            state = await self._container.state()
            if state.running and not loss.direct:  # a server may not know yet that it has died
                await asyncio.sleep(_SETTLE_SECONDS / 2)
                state = await self._container.state()
            return await self._verdict(loss, state, has_greeted=True)

    async def why_not_started(
        self, user: str | None, loss: Loss, *, is_last_try: bool
    ) -> SandboxError | None:
        with hiding(self._secrets):
            await self._container.raise_if_host_failed()
            state = await self._container.state()
            if state.running and not (is_last_try or isinstance(loss.reason, UnknownUserError)):
                return None
            was_served = user in self._served or (user is None and bool(self._served))
            return await self._verdict(
                loss, state, has_greeted=False, user=user, user_was_served=was_served
            )

    async def _verdict(self, loss: Loss, state: ContainerState, **known: Any) -> SandboxError:
        if error := self._stopped_by_us:
            self.container_died = True
            return error
        self._meter.note(state)
        await self._meter.look()
        now = await self._container.look_inside()
        killed_inside = known["has_greeted"] and loss.direct
        evidence = verdicts.Evidence(
            container=self._container.name,
            loss=loss,
            state=state,
            has_served=bool(self._served),
            has_lost_a_guest=self._has_lost_a_guest,
            store=self._filler(now.room, killed_inside=killed_inside),
            at_first=self._at_first,
            before=self._before,
            now=now,
            blocked=self._blocked,
            **known,
        )
        self.container_died = not state.running
        verdict = verdicts.of_lost_guest(evidence)
        if isinstance(verdict, SandboxLostError) or state.by_host:
            await self._log(verdict, loss, "guest" if state.running else "container")
        return verdict

    def _filler(self, room: Room | None, *, killed_inside: bool) -> verdicts.Filler:
        """With no guest, nothing can be measured. A container that has stopped shows no room."""
        if room is None:
            return self._store.filler_since(asyncio.get_running_loop().time() - _DYING_SECONDS)
        if not verdicts.is_full(room):
            return None
        known = self._store.filler_since(self._last_call_began)
        self._filled_store_unseen |= killed_inside and not known
        return known or ("sandbox" if self._filled_store_unseen else "host")

    async def _log(self, verdict: SandboxError, loss: Loss, kind: str) -> None:
        """The model gets the bare fact. The container's last words go to the log, once."""
        async with self._logging:  # a caller that went ahead might stop the sandbox, and this too
            if kind not in self._logged:
                lines = await last_output(self._container)
                tail = f"Its last log lines:\n{lines}" if lines else "It logged nothing."
                if kind == "guest" and (said := printable_lines(redact(str(loss.reason)))):
                    tail = f"The engine said: {said}\n{tail}"
                logger.warning("%s: %s %s", self._container.name, verdict.problem, tail)
                self._logged.add(kind)
