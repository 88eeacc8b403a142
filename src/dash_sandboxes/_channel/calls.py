"""One call on one guest: its input, its deadline and its cancellation."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from .._model.session import Command
from .connection import Connection
from .exchange import Exchange, Sink, ignore_output
from .frames import Operation, Stage, ToGuest

# As under Docker: KILL follows TERM after 5 s, and silence 10 s past a deadline is a fault.
_TIMEOUT_GRACE_MS = 5000
NO_RESPONSE_SECONDS = 10.0
_STUCK_SECONDS = _TIMEOUT_GRACE_MS / 1000 + 1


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


Run = Callable[[Call], Awaitable[Outcome]]


async def attend(
    guest: Connection,
    call: Call,
    strings: bytes,
    *,
    even_if_stale: bool,
    on_stuck: Callable[[Exchange], object] = lambda _: None,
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
    guest.flush()

    loop = asyncio.get_running_loop()
    timers: list[asyncio.TimerHandle] = []

    def insist() -> None:
        guest.prod(exchange)
        timers.append(loop.call_later(_STUCK_SECONDS, on_stuck, exchange))

    def expire() -> None:
        exchange.send(ToGuest.STOP, _TIMEOUT_GRACE_MS)
        insist()
        timers.append(loop.call_later(NO_RESPONSE_SECONDS, give_up))

    def give_up() -> None:
        if guest.is_paused():
            timers.append(loop.call_later(NO_RESPONSE_SECONDS, give_up))
        elif not exchange.has_ended:  # the reply may have come in this same turn of the loop
            guest.close(silent=True)

    if command.timeout is not None:
        timers.append(loop.call_later(command.timeout, expire))
    try:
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
        for timer in timers:
            timer.cancel()
    return exchange, len(timers) > 1
