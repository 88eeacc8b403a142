"""The guests of one container, one for each user. Each call runs on one of them at most once."""

import asyncio
import contextlib
import errno
import functools
from collections.abc import AsyncIterator

from .._errors import EngineError, NotRunningError, SandboxError, SandboxLostError, UnknownUserError
from .._model.engine import Container
from .._model.session import Command
from .._runtime.once import Once
from .._runtime.tasks import Tasks
from . import calls
from .calls import Call, Outcome, attend, outcome_of
from .connection import Connection
from .exchange import Exchange
from .frames import MAX_REQUEST, Operation, Stage, ToHost, request
from .judge import Ending, Judge, Loss
from .launcher import Launcher
from .output import Tails

_ATTEMPTS = 4
_ROOT = ("root", "0")
_WRITING = (Operation.WRITE, Operation.MAKE_DIRS, Operation.RENAME, Operation.UNPACK)


class Guests:
    def __init__(self, container: Container, judge: Judge, tasks: Tasks) -> None:
        self._container = container
        self._judge = judge
        self._tasks = tasks
        self._launcher = Launcher(container, judge, functools.partial(Connection, owner=self))
        self._starts = Once[Connection](tasks, remember=False)
        self._verdicts = Once[SandboxError](tasks, remember=False)
        self._current: dict[str | None, Connection] = {}
        self._pauses = self._launches = 0
        self._is_unheld = asyncio.Event()
        self._is_unheld.set()
        self._held_before = 0.0
        self._held_since: float | None = None
        self._is_closed = False

    async def run(self, call: Call) -> Outcome:
        command = call.command
        strings = request(command.argv, command.cwd, command.env)
        if len(strings) > MAX_REQUEST - 16:
            return Outcome(errno.E2BIG, Stage.EXEC if call.operation.is_command else Stage.FILE)

        def rescue(stuck: Exchange) -> None:
            self._tasks.start(self._kill_through_spare_guest(stuck, command.user))

        began, stale = asyncio.get_running_loop().time(), None
        for attempt in range(1, _ATTEMPTS + 1):
            guest = await self.get(command.user, instead_of=stale)
            # If the accounts keep changing, the newest guest is as good as a fresh `exec` could be.
            exchange, overdue = await attend(
                guest,
                call,
                strings,
                even_if_stale=attempt > 2 or guest is stale,
                on_stuck=rescue,
                on_sent=self._judge.call_sent,
            )
            if exchange.lost_output:
                raise EngineError(
                    "The host ran out of memory for the sandbox's output.",
                    remedy="Give this process more memory, or read less at once.",
                )
            if exchange.last and exchange.last.type is ToHost.STALE:
                stale = guest
            elif exchange.last:
                outcome = outcome_of(exchange.last)
                if command.timeout is None:  # we stopped it for another reason, or a guest lies
                    outcome = outcome._replace(timed_out=False)
                await self._judge.review(_ending(call, outcome, began, guest))
                return outcome
            elif guest.went_silent and overdue:
                error = await self._explain(guest)
                if isinstance(error, EngineError):
                    raise error
                return Outcome(0, timed_out=True, no_response=True)
            elif exchange.pid or guest.went_silent or not guest.direct or attempt == _ATTEMPTS:
                raise await self._explain(guest)
        raise EngineError(f"The guest in {self._container.name} refuses every call.")

    async def get(self, user: str | None, instead_of: Connection | None = None) -> Connection:
        while not self._is_unheld.is_set():
            await self._is_unheld.wait()
        user = self._other_user(user)
        guest = self._current.get(user)
        if guest and guest.is_open and guest is not instead_of:
            return guest
        self.refuse_if_ended()
        self._launches += 1
        try:
            return await self._starts.get(user, lambda: self._start(user))
        finally:
            self._launches -= 1

    def refuse_if_ended(self) -> None:
        if self._is_closed:
            raise self._stopped()
        for guest in self._launcher.guests:
            if guest.fault:
                raise guest.fault

    def open_ones(self) -> list[Connection]:
        return [guest for guest in self._current.values() if guest.is_open]

    @contextlib.asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """One at a time. No engine can start a process in a container that is paused."""
        loop = asyncio.get_running_loop()

        def caught_up() -> None:
            self._pauses -= 1

        self._is_unheld.clear()
        self._pauses += 1
        try:
            deadline = loop.time() + calls.NO_RESPONSE_SECONDS
            while self._launches and loop.time() < deadline:
                await asyncio.sleep(0.01)
            for guest in self._launcher.guests:
                if guest.is_open:
                    guest.announce_pause()
            self._held_since = loop.time()
            yield
        finally:
            self._held_before, self._held_since = self.held_seconds(), None
            self._is_unheld.set()
            loop.call_later(calls.NO_RESPONSE_SECONDS, caught_up)

    def close(self) -> None:
        self._is_closed = True
        for guest in self._launcher.guests:
            guest.close()

    async def wait_closed(self) -> None:
        await self._launcher.wait_closed()

    # What a connection tells its owner.

    def is_paused(self) -> bool:
        return self._pauses > 0

    def held_seconds(self) -> float:
        now, since = asyncio.get_running_loop().time(), self._held_since
        return self._held_before + (0 if since is None else now - since)

    def on_loss(self, guest: Connection) -> None:
        self._tasks.start(self._judge.guest_ended(guest.fault))

    def on_silence(self, guest: Connection) -> None:
        async def ask() -> None:
            verdict = await self._judge.why_silent()
            if verdict and not self.is_paused():
                guest.close(silent=True, verdict=verdict)

        self._tasks.start(ask())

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
        spare = await self._launcher.try_once(self._other_user(user))
        if isinstance(spare, Connection):
            with contextlib.closing(spare):
                if not stuck.has_ended:
                    await _kill(spare, [-stuck.pid])

    def _stopped(self) -> NotRunningError:
        return NotRunningError(f"The sandbox {self._container.name} has been stopped.")

    async def _explain(self, guest: Connection) -> SandboxError:
        """One verdict serves all the calls that a guest took with it."""

        async def ask() -> SandboxError:
            reason = await guest.wait_closed()
            return await self._judge.why_lost(Loss(reason, guest.direct, guest.went_silent))

        if guest.fault or self._is_closed:
            return guest.fault or self._stopped()
        return guest.verdict or await self._verdicts.get(guest, ask)

    async def _start(self, user: str | None) -> Connection:
        """A guest that works is kept until its successor has greeted us."""
        forerunner = self._current.get(user)
        try:
            guest = await self._launcher.start(user)
        except SandboxLostError as error:
            is_user_gone = isinstance(error.__cause__, UnknownUserError)
            if forerunner and forerunner.is_open and not is_user_gone:
                return forerunner
            raise
        if forerunner and forerunner.is_open:
            forerunner.retire()
        elif forerunner and (leftovers := forerunner.leftovers(guest)):
            await _kill(guest, leftovers)
        self._current[user] = guest
        return guest


def _ending(call: Call, outcome: Outcome, began: float, guest: Connection) -> Ending:
    may_write = call.operation.is_command or call.operation in _WRITING
    return Ending(
        began=began,
        room=guest.room,
        is_command=call.operation.is_command,
        may_write=may_write and outcome.stage is not Stage.TERMINAL,  # its ENOSPC is no full disk
        failed=bool(outcome.code or outcome.timed_out),
        signalled=outcome.code > 128 and not (outcome.stage or outcome.timed_out),
        errno=outcome.errno,
        last_output=call.sink.last_words() if isinstance(call.sink, Tails) else b"",
    )


async def _kill(guest: Connection, pids: list[int]) -> None:
    """A negative number names a process group."""
    argv = [str(pid) for pid in pids]
    command = Command(argv, "/", timeout=calls.NO_RESPONSE_SECONDS)
    await calls.run_on(guest, Call(Operation.KILL, command))
