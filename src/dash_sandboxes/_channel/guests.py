"""The guests of one container, one for each user. Each call runs on one of them at most once."""

import asyncio
import contextlib
import errno
from collections.abc import Iterator

from .._errors import EngineError, NotRunningError, SandboxError, UnknownUserError, host_errors
from .._model.engine import Container
from .._model.session import Command
from .._runtime.once import Once
from .._runtime.tasks import Tasks, finish_all
from . import calls
from .calls import Call, Outcome, attend
from .connection import Connection
from .exchange import Exchange
from .frames import MAX_REQUEST, Frame, Operation, Stage, ToHost, request
from .judge import Judge

_ATTEMPTS = 4
_GREETING_SECONDS = 180.0
# Starting a guest runs nothing of the caller's, so it is safe to repeat. The pauses let an engine
# notice that the container has died or restart it.
_PAUSES_BEFORE_STARTING = (0.0, 0.3, 1.0)
_ROOT = ("root", "0")


class Guests:
    def __init__(self, container: Container, judge: Judge, tasks: Tasks) -> None:
        self._container = container
        self._judge = judge
        self._tasks = tasks
        self._starts = Once[Connection](tasks, remember=False)
        self._verdicts = Once[SandboxError](tasks, remember=False)
        self._current: dict[str | None, Connection] = {}
        self._all: set[Connection] = set()
        self._pauses = 0
        self._is_closed = False

    async def run(self, call: Call) -> Outcome:
        command = call.command
        strings = request(command.argv, command.cwd, command.env)
        if len(strings) > MAX_REQUEST - 16:
            is_command = call.operation is Operation.EXEC
            return Outcome(errno.E2BIG, Stage.EXEC if is_command else Stage.FILE)

        def rescue(stuck: Exchange) -> None:
            self._tasks.start(self._kill_through_spare_guest(stuck, command.user))

        for attempt in range(1, _ATTEMPTS + 1):
            guest = await self.get(command.user)
            # If the accounts keep changing, the newest guest is as good as a fresh `exec` could be.
            exchange, overdue = await attend(
                guest, call, strings, even_if_stale=attempt > 2, on_stuck=rescue
            )
            if exchange.lost_output:
                raise EngineError(
                    "The host ran out of memory for the sandbox's output.",
                    remedy="Give this process more memory, or read less at once.",
                )
            if exchange.last and exchange.last.type is ToHost.STALE:
                self._retire(guest)
            elif exchange.last:
                return await self._outcome(exchange.last, overdue)
            elif guest.went_silent and overdue:
                error = await self._explain(guest)
                if isinstance(error, EngineError):
                    raise error
                return Outcome(0, timed_out=True, no_response=True)
            elif exchange.pid or guest.went_silent or not guest.direct or attempt == _ATTEMPTS:
                raise await self._explain(guest)
        raise EngineError(f"The guest in {self._container.name} refuses every call.")

    async def get(self, user: str | None) -> Connection:
        user = self._other_user(user)
        guest = self._current.get(user)
        if guest and guest.is_open:
            return guest
        self._refuse_if_ended()
        return await self._starts.get(user, lambda: self._start(user))

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        def resume() -> None:
            self._pauses -= 1

        self._pauses += 1
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(calls.NO_RESPONSE_SECONDS, resume)

    def close(self) -> None:
        self._is_closed = True
        for guest in self._all:
            guest.close()

    async def wait_closed(self) -> None:
        await finish_all(*(guest.wait_closed() for guest in self._all))

    def _other_user(self, user: str | None) -> str | None:
        """None for each way to name the container's own user."""
        if user is None:
            return None
        own, user = self._container.spec.user, str(user)  # the number 0 is root, not "no user"
        if "\0" in user:
            raise ValueError("embedded null byte")
        is_own = not user or user == own or (user in _ROOT and own in ("", *_ROOT))
        return None if is_own else user

    async def _kill_through_spare_guest(self, stuck: Exchange, user: str | None) -> None:
        """A command with a core to itself can stop its guest faster than that can take a step."""
        if not stuck.pid:
            return
        spare = await self._launch(self._other_user(user))
        if isinstance(spare, Connection):
            with contextlib.closing(spare):
                if not stuck.has_ended:
                    await _kill(spare, [-stuck.pid])

    async def _outcome(self, last: Frame, overdue: bool) -> Outcome:
        if last.type is ToHost.FAILED:
            return Outcome(last.numbers[1], Stage(last.numbers[0]))
        code, was_stopped = last.numbers
        if code > 128 and not was_stopped:
            await self._container.raise_if_host_failed()
        return Outcome(code, timed_out=overdue and bool(was_stopped))

    def _retire(self, guest: Connection) -> None:
        self._current = {user: other for user, other in self._current.items() if other is not guest}
        guest.retire()

    def _refuse_if_ended(self) -> None:
        if self._is_closed:
            raise self._stopped()
        for guest in self._all:
            if guest.fault:
                raise guest.fault

    def _stopped(self) -> NotRunningError:
        return NotRunningError(f"The sandbox {self._container.name} has been stopped.")

    async def _explain(self, guest: Connection) -> SandboxError:
        """One verdict serves all the calls that a guest took with it."""

        async def ask() -> SandboxError:
            return await self._judge.why_lost(
                await guest.wait_closed(), direct=guest.direct, went_silent=guest.went_silent
            )

        if guest.fault or self._is_closed:
            return guest.fault or self._stopped()
        return await self._verdicts.get(guest, ask)

    async def _start(self, user: str | None) -> Connection:
        lost, pauses = self._current.get(user), list(_PAUSES_BEFORE_STARTING)
        while True:
            await asyncio.sleep(pauses.pop(0))
            guest = await self._launch(user)
            if isinstance(guest, Connection):
                break
            if error := await self._judge.why_not_started(
                user, guest, after_kill=bool(lost and lost.direct), is_last_try=not pauses
            ):
                raise error
        if lost and (leftovers := lost.leftovers(guest)):
            await _kill(guest, leftovers)
        self._current[user] = guest
        self._judge.guest_started(user)
        return guest

    async def _launch(self, user: str | None) -> Connection | SandboxError | str:
        """A guest that has greeted us, or the engine's reason why there is none."""
        with host_errors(f"open a channel to {self._container.name}"):
            try:
                stream = await self._container.open_stream(user)
            except (EngineError, UnknownUserError) as error:
                return error
            guest = Connection(stream, is_paused=lambda: self._pauses > 0, on_loss=self._on_loss)
        self._all = {other for other in self._all if not other.is_finished} | {guest}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GREETING_SECONDS):
                await guest.wait_greeted()
        if guest.hello and not guest.fault:
            return guest
        timed_out = guest.is_open
        guest.close()
        reason = await guest.wait_closed()
        if guest.fault and not reason:
            raise guest.fault
        self._all.discard(guest)
        if timed_out:
            raise EngineError(
                f"No answer from {self._container.name} in {_GREETING_SECONDS:.0f} s.",
                remedy="The host may be overloaded: try fewer sandboxes at once.",
            )
        return reason

    def _on_loss(self) -> None:
        self._tasks.start(self._judge.guest_ended())


async def _kill(guest: Connection, pids: list[int]) -> None:
    """A negative number names a process group."""
    argv = [str(pid) for pid in pids]
    call = Call(Operation.KILL, Command(argv, "/", timeout=calls.NO_RESPONSE_SECONDS))
    await attend(guest, call, request(argv, "/", {}), even_if_stale=True)
