"""Starts one container's guests, and waits for each to greet us."""

import asyncio
import contextlib
from collections.abc import Callable

from .._errors import EngineError, UnknownUserError, host_errors, unknown_user
from .._model.engine import Container
from .._runtime.logs import warn_once
from .._runtime.tasks import finish_all
from .connection import Connection
from .frames import REFUSALS
from .judge import Judge, Loss

# Counted a second at a time, so that a pause of this process uses up none of them.
_GREETING_SECONDS = 180
_PASSED_SOCKET_SECONDS = 20
_BLOCKED_SECONDS = 2
# Starting a guest runs nothing of the caller's, so it is safe to repeat. The pauses let an engine
# notice that the container has died or restart it.
_PAUSES_BEFORE_STARTING = (0.0, 0.3, 1.0)


class Launcher:
    def __init__(
        self, container: Container, judge: Judge, connect: Callable[..., Connection]
    ) -> None:
        self.guests: set[Connection] = set()
        self._container, self._judge, self._connect = container, judge, connect
        self._uses_stdio = False
        self._has_been_greeted = False

    async def start(self, user: str | None) -> Connection:
        """Raises the judge's verdict if there is to be none."""
        pauses = list(_PAUSES_BEFORE_STARTING)
        await self._judge.before_launch()
        while True:
            await asyncio.sleep(pauses.pop(0))
            guest = await self.try_once(user)
            if isinstance(guest, Connection):
                self._judge.guest_started(user, guest.room)
                return guest
            is_last_try = not pauses or guest.went_silent
            if error := await self._judge.why_not_started(user, guest, is_last_try=is_last_try):
                raise error

    async def try_once(self, user: str | None) -> Connection | Loss:
        guest = await self._launch(user, stdio=self._uses_stdio)
        # The engine saw nothing wrong, so a security policy may have withheld the socket.
        if (
            isinstance(guest, Loss)
            and guest.direct
            and not (guest.reason or self._has_been_greeted)
        ):
            guest = await self._launch(user, stdio=True)
            if isinstance(guest, Connection) and not guest.direct:
                self._uses_stdio = True
                warn_once(
                    "A sandbox did not answer on the socket that we passed to it, as happens under "
                    "SELinux in a system service. Its calls take a slower way, through the engine."
                )
        self._has_been_greeted |= isinstance(guest, Connection)
        return guest

    async def wait_closed(self) -> None:
        await finish_all(*(guest.wait_closed() for guest in self.guests))

    async def _launch(self, user: str | None, *, stdio: bool) -> Connection | Loss:
        with host_errors(f"open a channel to {self._container.name}"):
            try:
                stream = await self._container.open_stream(user, stdio=stdio)
            except (EngineError, UnknownUserError) as error:
                return Loss(error)
            guest = self._connect(stream)
        self.guests = {other for other in self.guests if not other.is_finished} | {guest}
        has_other_way = guest.direct and not (stdio or self._has_been_greeted)
        try:
            await self._wait_for(
                guest, _PASSED_SOCKET_SECONDS if has_other_way else _GREETING_SECONDS
            )
        except BaseException:
            guest.close()
            raise
        if guest.hello and not guest.fault:
            return guest
        went_silent = guest.is_open
        guest.close()
        reason = await guest.wait_closed()
        self.guests.discard(guest)
        if guest.refusal:
            reason = unknown_user(user, f"{REFUSALS[guest.refusal]}.")
        return Loss(reason or guest.fault or "", guest.direct, went_silent)

    async def _wait_for(self, guest: Connection, seconds: int) -> None:
        blocked_for = 0
        for _ in range(seconds):
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):
                    return await guest.wait_greeted()
            blocked_for = blocked_for + 1 if await self._judge.is_launch_blocked() else 0
            if blocked_for == _BLOCKED_SECONDS:
                return
