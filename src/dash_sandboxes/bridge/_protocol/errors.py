"""Why a bridge cannot be had. Each is an `EngineError`, so it fails the sample unscored."""

from ..._errors import EngineError


class BridgeError(EngineError):
    """The bridge, or the harness behind it, failed."""


class NoBindingError(BridgeError):
    """The harness has published no binding for this user id."""


class InvalidBindingError(BridgeError):
    """The binding cannot be read, or is not a binding."""


class BindingInUseError(BridgeError):
    """Another sandbox is using this binding, or another server has published it."""


class NonceMismatchError(BridgeError):
    """The server on the binding's socket does not accept the binding's nonce."""


class BridgeLostError(BridgeError):
    """Nothing listens on the socket, or the server hung up or stopped answering."""
