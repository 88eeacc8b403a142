"""One connection from a sandbox to an allowed host, and the check of the names that it sends."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import Protocol

from .._model.allow_list import HTTP_PORT, TLS_PORT, AllowList, as_address, is_name
from .dialing import Dialed, why_down
from .http import Head, Requests
from .lines import Line, both_ways, copy, pass_on
from .refusal import Refused
from .tally import Counts, Tally
from .tls import Greeting

# For a TLS greeting or an HTTP head, from the connection's start or from its own first byte.
HEAD_SECONDS = 30.0
_MOST_NAMES = 64
_PROXY_FAILURE = re.compile(rb"HTTP/1\.. (407|50[234])")
_SWITCHING = b"HTTP/1.1 101"

Dial = Callable[[str, int, AllowList], Awaitable[Dialed]]


class Rules(Protocol):
    allowed: AllowList
    dial: Dial
    tally: Tally

    def warn_once(self, message: str) -> None: ...


class Passage:
    """For a port on which nothing is read."""

    def __init__(self, rules: Rules, service: str, inside: Line, host: str, port: int) -> None:
        self.service, self.host, self.port = service, host, port
        self._rules, self._inside = rules, inside
        self._dialed: Dialed | None = None
        self._names = {host}
        self._counts = Counts()
        self._is_whole = False

    def fits(self, allowed: AllowList) -> bool:
        address = as_address(self._dialed.address) if self._dialed else None
        if address and not allowed.may_resolve_to(address, self.port):
            return False
        return all(allowed.admits(name, self.port) for name in self._names)

    async def run(self) -> None:
        """Raises `Refused`, or `OSError` if either side breaks off."""
        await self._carry()
        self._is_whole = True

    def close(self) -> None:
        self._inside.close(reset=not self._is_whole)
        if self._dialed:
            self._dialed.line.close(reset=not self._is_whole)

    async def _carry(self, first: bytes = b"") -> None:
        outside = (await self._dial()).line
        if first:
            await outside.send(first)
            self._sent(len(first))
        await both_ways(
            copy(self._inside, outside, self._sent), copy(outside, self._inside, self._received)
        )

    def _sent(self, size: int) -> None:
        self._counts["bytes_sent"] += size

    def _received(self, size: int) -> None:
        self._counts["bytes_received"] += size

    async def _dial(self) -> Dialed:
        rules = self._rules
        try:
            self._dialed = await rules.dial(self.host, self.port, rules.allowed)
        except OSError as error:
            rules.tally.add(self.service, self.host, self.port, allowed=True)["failed"] += 1
            self._warn(why_down(error))
            raise
        if not self.fits(rules.allowed):  # the list may have changed meanwhile
            raise Refused
        self._counts = rules.tally.add(self.service, self.host, self.port, allowed=True)
        return self._dialed

    def _warn(self, why: str) -> None:
        self._rules.warn_once(
            f"{self.host}:{self.port} is allowed, but a sandbox could not reach it: {why}. "
            "The sample goes on."
        )

    def _check(self, name: str) -> None:
        """A server that many sites share would serve any of them, or its first if none is named."""
        if not name and not is_name(self.host):
            return
        if not self._rules.allowed.admits(name, self.port):
            raise Refused(name)
        if len(self._names) < _MOST_NAMES:
            self._names.add(name)
        elif name not in self._names:
            raise Refused(name)

    async def _receive_by(self, deadline: float | None) -> bytes:
        try:
            async with asyncio.timeout_at(deadline):
                return await self._inside.receive()
        except TimeoutError:
            raise Refused from None


def _deadline() -> float:
    return asyncio.get_running_loop().time() + HEAD_SECONDS


class _TlsPassage(Passage):
    async def _carry(self, first: bytes = b"") -> None:
        greeting, name, deadline = Greeting(), None, _deadline()
        while name is None:
            if not (data := await self._receive_by(deadline)):
                return  # it only tried the port
            name = greeting.feed(data)
        self._check(name)
        await super()._carry(bytes(greeting.data))


class _HttpPassage(Passage):
    async def _carry(self, first: bytes = b"") -> None:
        self._requests = Requests()
        self._pieces: Iterator[Head | bytes] = iter(())
        head = await self._next(_deadline())
        if not isinstance(head, Head):
            return
        dialed = await self._dial()
        if head.is_websocket:
            return await self._carry_websocket(head, dialed)
        await both_ways(self._send_requests(head, dialed), self._send_answers(dialed))

    async def _send_answers(self, dialed: Dialed) -> None:
        if dialed.proxy_headers is not None and (first := await dialed.line.receive()):
            if failure := _PROXY_FAILURE.match(first):
                self._counts["failed"] += 1
                self._warn(f"its proxy answered {failure[1].decode()}")
            await self._inside.send(first)
            self._received(len(first))
        await copy(dialed.line, self._inside, self._received)

    async def _next(self, deadline: float | None = None) -> Head | bytes | None:
        """A head that is allowed, or a piece of a body."""
        while (piece := next(self._pieces, None)) is None:
            deadline = deadline or (_deadline() if self._requests.is_within_head else None)
            if not (data := await self._receive_by(deadline)):
                return None
            self._pieces = self._requests.feed(data)
        if isinstance(piece, Head):
            self._check(piece.host)
            await asyncio.sleep(0)  # one read may hold thousands
        return piece

    async def _send_requests(self, first: Head, dialed: Dialed) -> None:
        piece: Head | bytes | None = first
        while piece is not None:
            data = self._written(piece, dialed) if isinstance(piece, Head) else piece
            if not await pass_on(data, dialed.line):
                return
            self._sent(len(data))
            piece = await self._next()
        dialed.line.end()

    def _written(self, head: Head, dialed: Dialed, *, upgrade: bool = False) -> bytes:
        if dialed.proxy_headers is None:
            return head.written(upgrade=upgrade)
        origin = f"http://{self.host}".encode()
        return head.written(origin, dialed.proxy_headers.encode(), upgrade=upgrade)

    async def _carry_websocket(self, head: Head, dialed: Dialed) -> None:
        """What follows is no HTTP, so it passes only once the server has agreed."""
        outside, answer, request = dialed.line, b"", self._written(head, dialed, upgrade=True)
        await outside.send(request)
        self._sent(len(request))
        async with asyncio.timeout(HEAD_SECONDS):
            while len(answer) < len(_SWITCHING) and (data := await outside.receive()):
                answer += data
        await self._inside.send(answer)
        self._received(len(answer))
        answers = copy(outside, self._inside, self._received)
        if answer.startswith(_SWITCHING):
            await both_ways(answers, self._send_frames(outside))
        else:
            outside.end()
            await answers

    async def _send_frames(self, outside: Line) -> None:
        if early := self._requests.unread:
            await outside.send(early)
            self._sent(len(early))
        await copy(self._inside, outside, self._sent)


def passage_for(rules: Rules, service: str, inside: Line, host: str, port: int) -> Passage:
    kind = {HTTP_PORT: _HttpPassage, TLS_PORT: _TlsPassage}.get(port, Passage)
    return kind(rules, service, inside, host, port)
