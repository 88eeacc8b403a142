"""One call on one guest: its input, its deadline and its cancellation."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from .._model.session import Command
from .connection import Connection
from .errnos import os_error
from .exchange import Exchange, Sink, ignore_output
from .frames import Frame, Operation, Stage, ToGuest, ToHost, request
from .timers import Timers

# As under Docker: KILL follows TERM after 5 s, and silence 10 s past a deadline is a fault.
_TIMEOUT_GRACE_MS = 5000
NO_RESPONSE_SECONDS = 10.0
_STUCK_SECONDS = _TIMEOUT_GRACE_MS / 1000 + 1
# The guest keeps the time too, in case we are paused. It lets us act first.
_GUEST_LAG_SECONDS = 0.25
_LONGEST_MS = 2**32 - 1


class Call(NamedTuple):
    """A file operation is a command too: its `argv` holds the path and the other arguments."""

    operation: Operation
    command: Command
    sink: Sink = ignore_output
    # In place of the command's input: runs once the call has started, and sees to END_INPUT.
    feed: Callable[[Exchange], Awaitable[None]] | None = None


class Outcome(NamedTuple):
    """The call exited with `code`, or failed at a `stage` with `code` as its errno."""

    code: int
    stage: Stage | None = None
    timed_out: bool = False
    no_response: bool = False

    @property
    def errno(self) -> int | None:
        """As this host numbers it."""
        return os_error(self.code).errno if self.stage else None


Run = Callable[[Call], Awaitable[Outcome]]


def outcome_of(last: Frame) -> Outcome:
    if last.type is ToHost.FAILED:
        return Outcome(last.numbers[1], Stage(last.numbers[0]))
    code, was_stopped = last.numbers
    return Outcome(code, timed_out=bool(was_stopped))


async def run_on(guest: Connection, call: Call) -> Outcome:
    """For our own errands, which start no guest and need no verdict. A lost one has timed out."""
    strings = request(call.command.argv, call.command.cwd, {})
    exchange, _ = await attend(guest, call, strings, even_if_stale=True)
    return outcome_of(exchange.last) if exchange.last else Outcome(0, timed_out=True)


async def attend(
    guest: Connection,
    call: Call,
    strings: bytes,
    *,
    even_if_stale: bool,
    on_stuck: Callable[[Exchange], object] = lambda _: None,
    on_sent: Callable[[], Awaitable[None]] | None = None,
) -> tuple[Exchange, bool]:
    """Start the call, feed it and wait for its end. Also says whether it passed its deadline.

    `on_stuck` hears of a call that its guest should have killed by now.
    """
    command, exchange = call.command, guest.begin(call.sink)
    counts = len(command.argv), len(command.env)
    exchange.send(ToGuest.START, call.operation, even_if_stale, *counts, data=strings)
    rest = exchange.offer(memoryview(command.input))
    if not rest and not call.feed:
        exchange.send(ToGuest.END_INPUT)
        if command.timeout is not None:
            limit = min((command.timeout + _GUEST_LAG_SECONDS) * 1000, _LONGEST_MS)
            exchange.send(ToGuest.TIME_LIMIT, int(limit), _TIMEOUT_GRACE_MS)
    guest.flush()

    timers, is_overdue = Timers(guest.uncounted_seconds), False

    def insist() -> None:
        guest.prod(exchange)
        timers.after(_STUCK_SECONDS, lambda: on_stuck(exchange))

    def expire() -> None:
        nonlocal is_overdue
        is_overdue = True
        exchange.send(ToGuest.STOP, _TIMEOUT_GRACE_MS)
        insist()
        timers.after(NO_RESPONSE_SECONDS, give_up)

    def give_up() -> None:
        if guest.owner.is_paused():
            timers.after(NO_RESPONSE_SECONDS, give_up)
        elif not exchange.has_ended:  # the reply may have come in this same turn of the loop
            guest.close(silent=True)

    if command.timeout is not None:
        timers.after(command.timeout, expire)
    try:
        if on_sent:
            await on_sent()
        if rest:
            await exchange.write(rest)
            exchange.send(ToGuest.END_INPUT)
        elif call.feed:
            await exchange.wait_started()
            if exchange.pid:  # else it may yet be repeated, so leave the source untouched
                await call.feed(exchange)
        await exchange.wait_ended()
    except BaseException:
        exchange.abandon()
        insist()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(NO_RESPONSE_SECONDS):
                await exchange.wait_ended()
        raise
    finally:
        timers.close()
    return exchange, is_overdue
