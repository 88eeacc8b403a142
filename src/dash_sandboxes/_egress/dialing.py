"""Connects to an allowed host, by this machine's resolver and proxy settings."""

import asyncio
import base64
import contextlib
import errno
import functools
import os
import socket
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

import aiohappyeyeballs
import h11

from .._errors import ConfigError, EngineError
from .._model.allow_list import HTTP_PORT, AllowList, as_address
from .._runtime.loop import Threads
from .lines import Line, SocketLine
from .refusal import Refused

_DIAL_SECONDS = 30.0
_MOST_LOOKUPS = 8
_OUR_LACKS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)
# Behind a proxy, this machine may have no resolver that answers.
_LOOKUP_SECONDS_BEHIND_PROXY = 1.0

_Found = list[tuple[Any, ...]]


@dataclass(frozen=True)
class Dialed:
    line: Line
    address: str = ""  # the host's, unless a proxy looks it up
    # The line leads to a proxy that takes HTTP requests, each with these header lines.
    proxy_headers: str | None = None


def proxy_settings() -> dict[str, str]:
    """This process's, by scheme, and under "no" the hosts that they are not for."""
    found = urllib.request.getproxies_environment()
    for scheme in found.keys() & {"http", "https"}:
        _proxy(scheme, found[scheme])
    return {key: found[key] for key in found.keys() & {"http", "https", "no"}}


def _proxy(scheme: str, url: str) -> SplitResult:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        if parts.scheme == "http" and parts.hostname and parts.port != 0:
            return parts
    raise ConfigError(  # the URL itself may hold a password
        f"{scheme.upper()}_PROXY is not a proxy that an allow-list's connections can go through.",
        remedy="Write it like http://proxy.example.org:3128, or unset it.",
    )


class Dialer:
    """One sample's. A lookup cannot be cancelled, so slow ones hold up only its own threads."""

    def __init__(self, proxies: Mapping[str, str]) -> None:
        self._proxies, self._threads = proxies, Threads(_MOST_LOOKUPS, "lookups")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def dial(self, host: str, port: int, allowed: AllowList) -> Dialed:
        """Raises `Refused` for a name with only private addresses, and `OSError` if it is down."""
        try:
            async with asyncio.timeout(_DIAL_SECONDS):
                return await self._dial(host, port, allowed)
        except OSError as error:
            if error.errno in _OUR_LACKS:
                raise EngineError(f"it cannot open a connection: {why_down(error)}") from error
            raise

    async def _dial(self, host: str, port: int, allowed: AllowList) -> Dialed:
        scheme = "http" if port == HTTP_PORT else "https"
        bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
        if scheme not in self._proxies or bypass(f"{host}:{port}", self._proxies):
            return await _first_to_answer(await self._permitted(host, port, allowed))
        with contextlib.suppress(OSError):
            async with asyncio.timeout(_LOOKUP_SECONDS_BEHIND_PROXY):
                await self._permitted(host, port, allowed)
        proxy = _proxy(scheme, self._proxies[scheme])
        try:
            found = await self._look_up(proxy.hostname or "", proxy.port or HTTP_PORT)
            line = (await _first_to_answer(found)).line
        except OSError as error:
            if error.errno in _OUR_LACKS:
                raise
            raise OSError(f"its proxy cannot be reached: {why_down(error)}") from error
        return await _through(line, proxy, host, port)

    async def _look_up(self, host: str, port: int) -> _Found:
        look_up = functools.partial(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        return [*await asyncio.get_running_loop().run_in_executor(self._threads, look_up)]

    async def _permitted(self, host: str, port: int, allowed: AllowList) -> _Found:
        found = [
            each
            for each in await self._look_up(host, port)
            if (address := as_address(each[4][0])) and allowed.may_resolve_to(address, port)
        ]
        if not found:
            raise Refused
        return found


def why_down(error: OSError) -> str:
    """asyncio's own text leaves out the cause."""
    if (error.errno or 0) > 0:
        return os.strerror(error.errno or 0)
    return error.strerror or str(error) or "timed out"


async def _first_to_answer(found: _Found) -> Dialed:
    connected = await aiohappyeyeballs.start_connection(found, happy_eyeballs_delay=0.25)
    try:
        return Dialed(SocketLine(connected), connected.getpeername()[0])
    except OSError:
        connected.close()
        raise


async def _through(line: Line, proxy: SplitResult, host: str, port: int) -> Dialed:
    headers = ""
    if proxy.username is not None:
        secret = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
        headers = f"Proxy-Authorization: Basic {base64.b64encode(secret.encode()).decode()}\r\n"
    if port == HTTP_PORT:  # most proxies make no tunnel to this port
        return Dialed(line, proxy_headers=headers)
    try:
        return Dialed(_Resumed(line, await _open_tunnel(line, f"{host}:{port}", headers)))
    except BaseException:
        line.close()
        raise


async def _open_tunnel(line: Line, target: str, headers: str) -> bytes:
    """Gives what the host has sent already."""
    await line.send(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{headers}\r\n".encode())
    parser = h11.Connection(h11.CLIENT)
    parser.send(h11.Request(method="CONNECT", target=target, headers=[("Host", target)]))
    parser.send(h11.EndOfMessage())
    try:
        while not isinstance(answer := parser.next_event(), h11.Response):
            if answer is h11.NEED_DATA:
                parser.receive_data(await line.receive())
    except h11.RemoteProtocolError as error:
        raise OSError("its proxy does not speak HTTP") from error
    if answer.status_code >= 300:
        raise OSError(f"its proxy answered {answer.status_code}")
    return parser.trailing_data[0]


class _Resumed:
    """A line of which some bytes have been read too early."""

    def __init__(self, line: Line, early: bytes) -> None:
        self._line, self._early = line, early

    async def receive(self) -> bytes:
        early, self._early = self._early, b""
        return early or await self._line.receive()

    async def send(self, data: bytes) -> None:
        await self._line.send(data)

    def end(self) -> None:
        self._line.end()

    def close(self, *, reset: bool = False) -> None:
        self._line.close(reset=reset)
