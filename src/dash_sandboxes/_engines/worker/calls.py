"""Calls over a link: the side that makes them, and the side that answers."""

import asyncio
import itertools
import traceback
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from ... import _errors
from ..._runtime.redact import redact
from ..._runtime.tasks import Tasks
from .link import Message

_RELAYED_ERRORS = {
    kind.__name__: kind
    for kind in (
        _errors.ConfigError,
        _errors.UnsupportedError,
        _errors.UnknownUserError,
        _errors.ImageError,
        _errors.StartupError,
        _errors.OutputLimitError,
    )
}


class Sender(Protocol):
    def send(self, **message: object) -> None: ...


class Caller:
    def __init__(self, link: Sender) -> None:
        self._link = link
        self._replies: dict[int, asyncio.Future[Message]] = {}
        self._numbers = itertools.count(1)

    async def call(self, method: str, arguments: Message) -> Message:
        """The reply, which holds a "result" or an "error". After `end` it holds neither."""
        number = next(self._numbers)
        reply = self._replies[number] = asyncio.Future[Message]()
        try:
            self._link.send(call=number, method=method, arguments=arguments)
            return await reply
        except asyncio.CancelledError:
            self._link.send(cancel=number)
            raise
        finally:
            del self._replies[number]

    def take(self, message: Message) -> None:
        if (reply := self._replies.get(message["reply"])) and not reply.done():
            reply.set_result(message)

    def end(self) -> None:
        for number in self._replies:
            self.take({"reply": number})


class Answerer:
    def __init__(
        self, link: Sender, tasks: Tasks, answer: Callable[[str, Message], Awaitable[Message]]
    ) -> None:
        """`answer` takes a method and its arguments, and gives an `outcome_of` them."""
        self._link, self._tasks, self._answer = link, tasks, answer
        self._calls: dict[int, asyncio.Task[None]] = {}

    def take(self, message: Message) -> None:
        if "call" in message:
            number = message["call"]
            self._calls[number] = self._tasks.start(self._reply(number, message))
            self._calls[number].add_done_callback(lambda _: self._calls.pop(number))
        elif message.get("cancel") in self._calls:
            # After its first step, so that it can close what came with the call.
            asyncio.get_running_loop().call_soon(self._calls[message["cancel"]].cancel)

    async def _reply(self, number: int, call: Message) -> None:
        self._link.send(reply=number, **await self._answer(call["method"], call["arguments"]))

    async def cancel_all(self) -> None:
        for call in self._calls.values():
            call.cancel()
        await asyncio.gather(*self._calls.values(), return_exceptions=True)


async def outcome_of(work: Callable[[], Awaitable[object]]) -> Message:
    try:
        return {"result": await work()}
    except _errors.SandboxError as error:
        return {"error": describe_error(error)}
    except Exception:
        return {"error": describe_error(_errors.EngineError(redact(traceback.format_exc())))}


def describe_error(error: _errors.SandboxError) -> Message:
    text = str(error).removesuffix(f"\n{error.remedy}")
    details = {"service": error.service} if isinstance(error, _errors.StartupError) else {}
    # An engine may raise subclasses of its own.
    kind = next((name for name, kind in _RELAYED_ERRORS.items() if isinstance(error, kind)), "")
    return {"type": kind, "message": text, "remedy": error.remedy, **details}


def rebuild_error(place: str, type: str, message: str, **details: Any) -> _errors.SandboxError:
    text = f"{place}: {message}" if place else message
    return _RELAYED_ERRORS.get(type, _errors.EngineError)(text, **details)
