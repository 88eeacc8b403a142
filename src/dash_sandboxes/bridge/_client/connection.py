"""One call to a bridge server. Nothing is ever sent twice."""

import asyncio
import contextlib
import socket
from collections.abc import Iterator

from ..._errors import ProtocolError
from .._protocol import wire
from .._protocol.binding import Binding
from .._protocol.errors import BridgeError, BridgeLostError, NonceMismatchError

PING_WAIT = 10.0
FILE_WAIT = 300.0


class Client:
    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self._failure: BridgeError | None = None

    async def ping(self) -> None:
        with understood():
            await self.call("ping", wait=PING_WAIT)

    async def call(self, op: str, *, wait: float | None = None, **fields: object) -> wire.Message:
        """The reply, or its `ErrorReply`. Use it under `understood`."""
        if self._failure:
            # Whatever listens there later may serve another container.
            raise type(self._failure)(self._failure.problem, remedy=self._failure.remedy)
        request = wire.encode({"nonce": self.binding.nonce, "op": op, **fields})
        try:
            return self._checked(await self._exchange(request, op, wait or FILE_WAIT))
        except (BridgeLostError, NonceMismatchError) as error:
            self._failure = error
            raise

    async def _exchange(self, request: bytes, op: str, wait: float) -> bytearray:
        loop = asyncio.get_running_loop()
        reply = bytearray()
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                async with asyncio.timeout(wait):
                    await connect(connection, self.binding.socket)
                    # A server that stops reading early may still have said why.
                    with contextlib.suppress(ConnectionError):
                        await loop.sock_sendall(connection, request)
                        connection.shutdown(socket.SHUT_WR)
                    with contextlib.suppress(ConnectionResetError):
                        while chunk := await loop.sock_recv(connection, wire.MIB // 4):
                            reply += chunk
                            if len(reply) > wire.MAX_REPLY:
                                raise ProtocolError(f"The bridge's reply to {op} has no end.")
        except TimeoutError:
            raise self._lost(f"did not answer {op} within {wait:g} s") from None
        except OSError as error:
            raise self._lost(f"cannot be reached: {error.strerror or error}") from error
        if not reply:
            raise self._lost(f"hung up without answering {op}")
        return reply

    def _checked(self, body: bytearray) -> wire.Message:
        try:
            reply = wire.decode(body)
        except ValueError:
            raise wire.MalformedError("it is not JSON, or was cut short") from None
        if wire.field(reply, "ok", bool):
            return reply
        code = wire.field(reply, "code", str)
        if code == "bad_nonce":
            raise NonceMismatchError(
                f"The bridge at {self.binding.socket} refused the binding's nonce.",
                remedy="The binding is from another run. Have the harness publish it again.",
            )
        text = wire.field(reply, "error", str)[:2000] or "it gave no reason"
        raise wire.ErrorReply(code, text)

    def _lost(self, what: str) -> BridgeLostError:
        return BridgeLostError(
            f"The bridge at {self.binding.socket} {what}.",
            remedy="Check that the harness which published the binding is still running.",
        )


async def connect(connection: socket.socket, path: str) -> None:
    connection.setblocking(False)
    while True:
        try:
            return connection.connect(path)
        except BlockingIOError:
            # The server's backlog is full. asyncio would take this for a connection under way.
            await asyncio.sleep(0.02)


@contextlib.contextmanager
def understood() -> Iterator[None]:
    """Turn a refusal that nobody handled, or a malformed reply, into an error of ours."""
    try:
        yield
    except wire.ErrorReply as refusal:
        raise BridgeError(
            f"The bridge refused a call: {refusal}",
            remedy="The harness's log should say what became of its container.",
        ) from None
    except wire.MalformedError as error:
        raise ProtocolError(f"The bridge sent a reply that is not valid: {error}.") from None
