"""Serve a sandbox over Stella's bridge protocol, and the errors of both its ends."""

from ._protocol.errors import (
    BindingInUseError,
    BridgeError,
    BridgeLostError,
    InvalidBindingError,
    NoBindingError,
    NonceMismatchError,
)
from ._server import BridgeServer

__all__ = [
    "BindingInUseError",
    "BridgeError",
    "BridgeLostError",
    "BridgeServer",
    "InvalidBindingError",
    "NoBindingError",
    "NonceMismatchError",
]
