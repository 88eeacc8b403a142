"""Splits what an HTTP client sends into requests, and writes each afresh.

So the server cannot find a request, or a `Host`, where we saw none.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import h11

from .._model.allow_list import plain_name
from .refusal import Refused

LONGEST_HEAD = 64 << 10

_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([^:\[\]]*))(?::\d{0,5})?")
_VERSIONS = (b"1.0", b"1.1")


@dataclass(frozen=True)
class Head:
    host: str  # "" if it names none
    is_websocket: bool
    request: h11.Request

    def written(self, origin: bytes = b"", extra: bytes = b"", *, upgrade: bool = False) -> bytes:
        """`origin` and the `extra` header lines are for a proxy."""
        request = self.request
        # After an upgrade to HTTP/2, requests could name any host unseen.
        dropped = () if upgrade else (b"upgrade",)
        dropped_too = (b"proxy-authorization",) if origin else ()
        lines = [
            b"%s: %s\r\n" % (name, value)
            for name, value in request.headers.raw_items()
            if name.lower() not in (*dropped, *dropped_too)
        ]
        target = origin if origin and request.target == b"*" else origin + request.target
        first = b"%s %s HTTP/%s\r\n" % (request.method, target, request.http_version)
        return b"".join((first, *lines, extra, b"\r\n"))


class Requests:
    def __init__(self) -> None:
        self._parser = _parser()
        self._is_chunked = False

    @property
    def unread(self) -> bytes:
        return self._parser.trailing_data[0]

    @property
    def is_within_head(self) -> bool:
        return self._parser.their_state is h11.IDLE and bool(self.unread)

    def feed(self, data: bytes) -> Iterator[Head | bytes]:
        """Heads, and pieces of their bodies that are ready to send."""
        self._parser.receive_data(data)
        while True:
            try:
                event = self._parser.next_event()
            except h11.RemoteProtocolError:
                raise Refused from None
            if isinstance(event, h11.Request):
                yield self._head(event)
            elif isinstance(event, h11.Data):
                piece = bytes(event.data)
                yield b"%x\r\n%s\r\n" % (len(piece), piece) if self._is_chunked else piece
            elif isinstance(event, h11.EndOfMessage):
                if self._is_chunked:
                    kept = (
                        each for each in event.headers.raw_items() if each[0].lower() != b"host"
                    )
                    yield b"0\r\n%s\r\n" % b"".join(b"%s: %s\r\n" % each for each in kept)
                # h11 would wait for us to answer, so each request gets a parser of its own.
                rest, self._parser = self.unread, _parser()
                if rest:
                    self._parser.receive_data(rest)
            else:
                return

    def _head(self, request: h11.Request) -> Head:
        headers = dict(request.headers)
        self._is_chunked = b"transfer-encoding" in headers
        size = len(request.target) + sum(len(name) + len(text) for name, text in request.headers)
        host = _HOST.fullmatch(headers.get(b"host", b"").decode("latin-1"))
        is_plain = (
            size <= LONGEST_HEAD
            and request.http_version in _VERSIONS
            # A target in another form names a host of its own.
            and (request.target.startswith(b"/") or request.target == b"*")
            and request.method.upper() != b"CONNECT"
            # Servers differ on where such a body ends.
            and not (self._is_chunked and b"content-length" in headers)
            and not (self._is_chunked and request.http_version == b"1.0")
        )
        if not (host and is_plain):
            raise Refused
        has_body = self._is_chunked or headers.get(b"content-length", b"0") != b"0"
        upgrades = [text.lower() for name, text in request.headers if name == b"upgrade"]
        is_websocket = upgrades == [b"websocket"] and not has_body
        return Head(plain_name(host[1] or host[2]), is_websocket, request)


def _parser() -> h11.Connection:
    return h11.Connection(h11.SERVER, max_incomplete_event_size=LONGEST_HEAD)
