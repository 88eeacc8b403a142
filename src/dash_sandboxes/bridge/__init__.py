"""Serve a sandbox over Stella's bridge protocol, read a binding, and catch the errors."""

from ._protocol.binding import Binding, load_binding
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
    "Binding",
    "BindingInUseError",
    "BridgeError",
    "BridgeLostError",
    "BridgeServer",
    "InvalidBindingError",
    "NoBindingError",
    "NonceMismatchError",
    "load_binding",
]
