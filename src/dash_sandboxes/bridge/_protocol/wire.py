"""Messages and limits of Stella's bridge protocol, for both ends. No I/O.

A call is one connection: a JSON object, a half-close, and a JSON object in reply.
"""

import base64
import json
import re
from typing import Any, TypeVar

Message = dict[str, Any]
T = TypeVar("T", str, int, bool, list[Any], dict[str, Any])

MIB = 1024**2
MAX_FILE = 32 * MIB
# Room for the largest file once it is in base64.
MAX_REQUEST = 44 * MIB
# Stella's server stops reading a request at 33 MiB, base64 included.
MAX_UPLOAD = 16 * MIB
# The protocol sets none. The largest that we ask for is a file of MAX_FILE.
MAX_REPLY = 64 * MIB
MAX_SOCKET_PATH = 100
KILL_GRACE = 5


class MalformedError(Exception):
    """A field is missing or has the wrong type."""


class ErrorReply(Exception):
    """A reply whose `ok` is not true."""

    def __init__(self, code: str, text: str, **details: int) -> None:
        super().__init__(f"{text} ({code})" if code else text)
        self.code = code
        self.text = text
        self.details = details

    def reply(self) -> Message:
        return {"ok": False, "code": self.code, "error": self.text, **self.details}


def encode(message: Message, *, ascii_only: bool = False) -> bytes:
    text = json.dumps(message, ensure_ascii=ascii_only, separators=(",", ":"))
    # A file name that is not UTF-8 holds surrogates, which JSON readers may reject.
    return text.encode(errors="replace")


def is_name(text: str) -> bool:
    """Whether JSON can carry it and the kernel will take it."""
    return not re.search("[\0\ud800-\udfff]", text)


def decode(body: bytes | bytearray) -> Message:
    """Raises `ValueError` if it is not JSON, and `MalformedError` if it is no object."""
    try:
        message = json.loads(body.decode())
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(message, dict):
        raise MalformedError("it is not a JSON object")
    return message


def field(message: Message, name: str, kind: type[T]) -> T:
    """Go leaves out zero values, so a field that is absent or null is its type's zero."""
    value = message.get(name)
    if value is None:
        return kind()
    if type(value) is not kind:
        raise MalformedError(f"{name} must be of type {kind.__name__}")
    return value


def required(message: Message, name: str) -> str:
    if value := field(message, name, str):
        return value
    raise MalformedError(f"{name} is missing")


def bytes_field(message: Message, name: str) -> bytes:
    try:
        return from_base64(field(message, name, str))
    except ValueError:
        raise MalformedError(f"{name} is not base64") from None


def to_base64(data: bytes | memoryview) -> str:
    return base64.b64encode(data).decode()


def from_base64(text: str) -> bytes:
    return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
