"""The guests of one container, one for each user: starting them, and saying why one is gone."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from .._engines import Container, State
from .._errors import (
    EngineError,
    NotRunningError,
    SandboxError,
    SandboxLostError,
    UnknownUserError,
)
from .._runtime.logs import logger
from .._runtime.loop import background, mark_seen
from .._runtime.redact import printable_lines
from .connection import Connection

_GREETING_SECONDS = 180.0
# Starting a guest runs nothing of the caller's, so it is safe to repeat. The pauses let an engine
# notice that the container has died or restart it.
_PAUSES_BEFORE_STARTING = (0.0, 0.3, 1.0)
_ROOT = ("root", "0")


class Guests:
    def __init__(
        self,
        container: Container,
        *,
        reopen: bool,
        on_start: Callable[[Connection, list[int]], Awaitable[None]],
    ) -> None:
        """`on_start` gets each new guest, and the pids that its lost forerunner left behind."""
        self.reopen = reopen
        self.closed = False
        self.container_died = False
        self.pauses = 0
        self._container = container
        self._on_start = on_start
        self._current: dict[str | None, Connection] = {}
        self._starting: dict[str | None, asyncio.Task[Connection]] = {}
        self._all: set[Connection] = set()
        self._logged: set[str] = set()
        self._served: set[str | None] = set()
        self._inquest: asyncio.Task[None] | None = None

    async def get(self, user: str | None) -> Connection:
        own = self._container.user
        user = "" if user is None else str(user)  # the number 0 is root, not "no user"
        if "\0" in user:
            raise ValueError("embedded null byte")
        if not user or user == own or (user in _ROOT and own in ("", *_ROOT)):
            user = None
        guest = self._current.get(user)
        if guest and guest.is_open:
            return guest
        if guest and not self.reopen:
            raise await self.explain(guest)
        self._refuse_if_ended()
        if user not in self._starting:
            self._starting[user] = background(self._start(user))
            self._starting[user].add_done_callback(lambda task: self._started(user, task))
        # Others may be waiting too, so one caller's cancellation must not end the start.
        starting = self._starting[user]
        await asyncio.wait([starting])
        self._refuse_if_ended()
        return starting.result()

    def retire(self, guest: Connection) -> None:
        self._current = {user: other for user, other in self._current.items() if other is not guest}
        guest.retire()

    async def close(self) -> None:
        self.closed = True
        tasks = [*self._starting.values(), *filter(None, [self._inquest])]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for guest in self._all:
            guest.close()
        await asyncio.gather(*(guest.complaint() for guest in self._all))

    async def explain(self, guest: Connection) -> SandboxError:
        """Whose failure it is that a guest which had greeted us is gone."""
        if guest.fault or self.closed:
            return guest.fault or self._stopped()
        complaint = await guest.complaint()
        state = await self._container.state()
        if self.closed:
            return self._stopped()
        if state.running and not state.exhausted and not guest.direct:
            # With a client or a network in between, nothing shows that the sandbox did this.
            if complaint or guest.went_silent:
                reason = complaint or "it went silent"
                return EngineError(f"Lost the connection to {self._container.name}: {reason}")
            await self._container.confirm_result()
        what = "stopped answering" if guest.went_silent else "was killed"
        return await self._lost(state, f"The sandbox's command runner {what}")

    def _notice_loss(self) -> None:
        """A service may die with no call to tell of it, and its evidence belongs in the log."""

        async def inquire() -> None:
            await asyncio.sleep(_PAUSES_BEFORE_STARTING[-1])
            with contextlib.suppress(SandboxError):
                state = await self._container.state()
                self.container_died = not state.running
                if not state.running and state.exit_code != 0:
                    await self._lost(state, "")

        if not self._inquest or self._inquest.done():
            self._inquest = background(inquire())

    def _refuse_if_ended(self) -> None:
        if self.closed:
            raise self._stopped()
        for guest in self._all:
            if guest.fault:
                raise guest.fault

    def _stopped(self) -> NotRunningError:
        return NotRunningError(f"The sandbox {self._container.name} has been stopped.")

    def _started(self, user: str | None, task: asyncio.Task[Connection]) -> None:
        del self._starting[user]
        mark_seen(task)

    async def _start(self, user: str | None) -> Connection:
        lost = self._current.get(user)
        for pause in _PAUSES_BEFORE_STARTING if self.reopen else (0.0,):
            await asyncio.sleep(pause)
            outcome = await self._launch(user)
            if isinstance(outcome, Connection):
                await self._on_start(outcome, _left_behind(lost, outcome))
                self._current[user] = outcome
                self._served.add(user)
                self.container_died, outcome.on_loss = False, self._notice_loss
                return outcome
            if isinstance(outcome, UnknownUserError):
                if user in self._served or (user is None and self._served):
                    who = f"user {user!r}" if user else "user"
                    raise SandboxLostError(f"The sandbox's {who} is gone from its /etc/passwd.")
                raise outcome
            state = await self._container.state()
            if not state.running:
                break
        # A start that fails right after a guest was killed meets whatever killed that one.
        was_killed = lost and lost.direct and not isinstance(outcome, EngineError)
        if not state.running or state.exhausted or was_killed:
            raise await self._lost(state, "The sandbox cannot start a command")
        raise EngineError(
            f"Cannot open a channel into {self._container.name}: {outcome or 'no reason given'}",
            remedy="Run `dash-sandboxes doctor`.",
        )

    async def _launch(self, user: str | None) -> Connection | SandboxError | str:
        try:
            guest = Connection(await self._container.open_stream(user), lambda: self.pauses > 0)
        except OSError as error:
            raise EngineError(
                f"Cannot open a channel to {self._container.name}: {error}"
            ) from error
        except (EngineError, UnknownUserError) as error:
            return error
        self._all = {other for other in self._all if not other.is_finished} | {guest}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GREETING_SECONDS):
                await guest.greeted.wait()
        if guest.hello and not guest.fault:
            return guest
        timed_out = guest.is_open
        guest.close()
        complaint = await guest.complaint()
        if guest.fault and not complaint:
            raise guest.fault
        self._all.discard(guest)
        if timed_out:
            raise EngineError(
                f"No answer from {self._container.name} in {_GREETING_SECONDS:.0f} s.",
                remedy="The host may be overloaded: try fewer sandboxes at once.",
            )
        return complaint

    async def _lost(self, state: State, what: str) -> SandboxLostError:
        """The model gets the bare fact. The evidence goes to the log, once."""
        message = what if state.running else f"The sandbox is not running: {state.description}"
        message += f" ({state.exhausted})." if state.exhausted else "."
        self.container_died = not state.running
        kind = "guest" if state.running else "container"
        if kind not in self._logged:
            self._logged.add(kind)
            lines = ""
            with contextlib.suppress(SandboxError):
                lines = printable_lines((await self._container.logs()).strip())
            tail = f"Its last log lines:\n{lines}" if lines else "It logged nothing."
            logger.warning("%s: %s %s", self._container.name, message, tail)
        return SandboxLostError(message)


def _left_behind(lost: Connection | None, new: Connection) -> list[int]:
    """As arguments for kill(2). After a restart of the container they would be others' pids."""
    if not (lost and lost.hello and new.hello) or lost.hello.boot != new.hello.boot:
        return []
    return [-group for group in lost.lost_groups] + ([lost.hello.pid] if lost.went_silent else [])
