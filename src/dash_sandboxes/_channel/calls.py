"""Runs a call on a container's guests: at most once, within a deadline, and cancellably."""

from __future__ import annotations

import asyncio
import errno
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._engines import Container
from .._errors import EngineError
from .._runtime.loop import background
from .connection import Connection
from .exchange import Exchange, Sink, ignore_output
from .frames import MAX_REQUEST, Frame, Operation, Stage, ToGuest, ToHost, request
from .guests import Guests

# As under Docker: KILL follows TERM after 5 s, and silence 10 s past a deadline is a fault.
_TIMEOUT_GRACE_MS = 5000
NO_RESPONSE_SECONDS = 10.0
_ATTEMPTS = 4


@dataclass(slots=True)
class Call:
    operation: Operation
    argv: Sequence[str]
    user: str | None = None
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The whole input, or something that writes it once the call has started.
    input: bytes | Callable[[Exchange], Awaitable[None]] = field(default=b"", repr=False)
    sink: Sink = ignore_output
    timeout: float | None = None


class Outcome(NamedTuple):
    """The call exited with `code`, or failed at a `stage` with `code` as its errno."""

    code: int
    stage: Stage | None = None
    timed_out: bool = False
    no_response: bool = False


class Calls:
    def __init__(self, container: Container, *, reopen: bool) -> None:
        self._container = container
        self.guests = Guests(container, reopen=reopen, on_start=_kill_leftovers)

    async def run(self, call: Call) -> Outcome:
        strings = request(call.argv, call.cwd, call.env)
        if len(strings) > MAX_REQUEST - 16:
            is_command = call.operation is Operation.EXEC
            return Outcome(errno.E2BIG, Stage.EXEC if is_command else Stage.FILE)
        for attempt in range(1, _ATTEMPTS + 1):
            guest = await self.guests.get(call.user)
            # If the accounts keep changing, the newest guest is as good as a fresh `exec` could be.
            even_if_stale = attempt > 2 or not self.guests.reopen
            exchange = _start(guest, call, strings, even_if_stale)
            overdue = await _attend(exchange, call)
            last = exchange.ended.result()
            if last and last.type is ToHost.STALE:
                self.guests.retire(guest)
            elif last:
                return await self._outcome(last, overdue)
            elif guest.went_silent and overdue:
                error = await self.guests.explain(guest)
                if isinstance(error, EngineError):
                    raise error
                return Outcome(0, timed_out=True, no_response=True)
            elif exchange.pid or guest.went_silent or not guest.direct or attempt == _ATTEMPTS:
                raise await self.guests.explain(guest)
        raise EngineError(f"The guest in {self._container.name} refuses every call.")

    async def _outcome(self, last: Frame, overdue: bool) -> Outcome:
        if last.type is ToHost.FAILED:
            return Outcome(last.numbers[1], Stage(last.numbers[0]))
        code, was_stopped = last.numbers
        if code > 128 and not was_stopped:
            await self._container.confirm_result()
        return Outcome(code, timed_out=overdue and bool(was_stopped))


def _start(guest: Connection, call: Call, strings: bytes, even_if_stale: bool) -> Exchange:
    exchange = guest.begin(call.sink)
    counts = len(call.argv), len(call.env)
    exchange.send(ToGuest.START, call.operation, even_if_stale, *counts, data=strings)
    return exchange


async def _attend(exchange: Exchange, call: Call) -> bool:
    """Feed the call and wait for its end. True if it passed its deadline."""
    guest = exchange.connection
    source = call.input if callable(call.input) else exchange.offer(memoryview(call.input))
    feeding = background(_feed(exchange, source)) if source else None
    if not feeding:
        exchange.send(ToGuest.END_INPUT)
    guest.flush()

    timers: list[asyncio.TimerHandle] = []

    def expire() -> None:
        exchange.send(ToGuest.STOP, _TIMEOUT_GRACE_MS)
        timers.append(guest.loop.call_later(NO_RESPONSE_SECONDS, give_up))

    def give_up() -> None:
        if guest.is_paused():
            expire()
        elif not exchange.ended.done():  # the reply may have come in this same turn of the loop
            guest.close(silent=True)

    if call.timeout is not None:
        timers.append(guest.loop.call_later(call.timeout, expire))
    try:
        if feeding:
            either: list[asyncio.Future[Any]] = [feeding, exchange.ended]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if feeding.done():
                feeding.result()
        await exchange.wait_ended()
    except BaseException:
        exchange.abandon()
        await asyncio.wait([exchange.ended], timeout=NO_RESPONSE_SECONDS)
        raise
    finally:
        for timer in timers:
            timer.cancel()
        if feeding:
            feeding.cancel()
    return len(timers) > 1


async def _feed(
    exchange: Exchange, source: memoryview | Callable[[Exchange], Awaitable[None]]
) -> None:
    if isinstance(source, memoryview):
        await exchange.write(source)
    else:
        await exchange.wait_started()
        if exchange.pid is None:  # it may yet be repeated, so leave the source untouched
            return
        await source(exchange)
    exchange.send(ToGuest.END_INPUT)


async def _kill_leftovers(guest: Connection, pids: list[int]) -> None:
    if pids:
        call = Call(Operation.KILL, [str(pid) for pid in pids], timeout=NO_RESPONSE_SECONDS)
        await _attend(_start(guest, call, request(call.argv, "/", {}), True), call)
