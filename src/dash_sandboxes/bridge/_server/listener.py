"""The server's side of a connection: read one request, check it, answer, and record it."""

import asyncio
import contextlib
import hmac
import socket
import time
from collections.abc import Awaitable, Callable

from ..._errors import SandboxError
from ..._runtime.logs import logger
from ..._runtime.tasks import Tasks
from .._protocol import wire
from .._protocol.wire import ErrorReply, Message
from .call_log import CallLog

# For a client to send its whole request, and again to take the reply.
TRANSFER_WAIT = 60.0


class Listener:
    def __init__(
        self, nonce: str, perform: Callable[[Message], Awaitable[Message]], ledger: CallLog
    ) -> None:
        self._nonce = nonce.encode()
        self._perform = perform
        self._ledger = ledger

    async def serve(self, listening: socket.socket) -> None:
        """Until cancelled, which ends the calls in flight too."""
        async with Tasks() as calls:
            while True:
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(listening)
                except OSError:  # out of descriptors; the client stays in the backlog
                    await asyncio.sleep(0.1)
                else:
                    calls.start(self._answer(connection))

    async def _answer(self, connection: socket.socket) -> None:
        loop, began = asyncio.get_running_loop(), time.monotonic()
        request: Message = {}
        reply = ErrorReply("internal", "the server stopped").reply()
        with connection:
            try:
                request = await _receive(connection)
                self._check_nonce(request)
                reply = {"ok": True, **await self._perform(request)}
            except ErrorReply as refusal:
                reply = refusal.reply()
            except (SandboxError, wire.MalformedError) as error:
                reply = ErrorReply("internal", str(error)).reply()
            except Exception as error:
                logger.exception("A bridge call failed")
                reply = ErrorReply("internal", f"{type(error).__name__}: {error}").reply()
            finally:
                # First, so that whoever holds a reply finds its line.
                self._ledger.record(request, reply, time.monotonic() - began)
            with contextlib.suppress(OSError):
                async with asyncio.timeout(TRANSFER_WAIT):
                    await loop.sock_sendall(connection, wire.encode(reply))
                    connection.shutdown(socket.SHUT_WR)
                    # Closing on a client that is still sending would cost it the refusal.
                    while await _read(connection):
                        pass

    def _check_nonce(self, request: Message) -> None:
        given = request.get("nonce")
        if not isinstance(given, str) or not hmac.compare_digest(
            given.encode(errors="replace"), self._nonce
        ):
            raise ErrorReply("bad_nonce", "the nonce is wrong or missing")


async def _receive(connection: socket.socket) -> Message:
    body = bytearray()
    try:
        async with asyncio.timeout(TRANSFER_WAIT):
            while chunk := await _read(connection):
                body += chunk
                if len(body) > wire.MAX_REQUEST:
                    raise ErrorReply("too_large", f"the request is over {wire.MAX_REQUEST} bytes")
        return wire.decode(body)
    except TimeoutError:
        raise ErrorReply(
            "bad_request",
            f"no whole request in {TRANSFER_WAIT:g} s; shut down the write side after sending",
        ) from None
    except (ValueError, OSError):
        raise ErrorReply("bad_request", "the request is not JSON") from None


async def _read(connection: socket.socket) -> bytes:
    # sock_recv does not yield while there is data, so a fast sender could hold up the others.
    await asyncio.sleep(0)
    return await asyncio.get_running_loop().sock_recv(connection, wire.MIB // 4)
