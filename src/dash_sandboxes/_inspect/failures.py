"""Our errors as Inspect must see them: shown to the model, or failing the sample."""

import contextlib
import errno
from collections.abc import Iterator

from inspect_ai.util import (
    OutputLimitExceededError,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
)

from .._errors import (
    CommandTimeoutError,
    EngineError,
    OutputLimitError,
    SandboxLostError,
    UnknownUserError,
)
from .._runtime.tracebacks import briefly

# The storage under the sandbox has failed, which nothing inside it can bring about.
_HOST_ERRNOS = (errno.EIO, errno.ESTALE, errno.ENOTCONN)


class SandboxFileError(OSError, SandboxUnavailableError):
    """A full disk, a FIFO and the like: an `OSError`, of a type that Inspect shows the model."""


class SandboxTextError(UnicodeEncodeError, SandboxUnavailableError):
    """Text that no bytes stand for, such as half of an emoji. Inspect shows the model this type."""


@contextlib.contextmanager
def as_inspect_expects() -> Iterator[None]:
    """What it lets through as ours fails the sample. Only a caller's mistake needs its frames."""
    with briefly(EngineError), _translated():
        yield


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except CommandTimeoutError as error:
        output = error.stdout + error.stderr
        raise SandboxTimeoutError(error.problem, output or None, reason=error.reason) from None
    except OutputLimitError:
        limit = SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR
        raise OutputLimitExceededError(limit_str=limit, truncated_output=None) from None
    except SandboxLostError as error:
        raise SandboxUnavailableError(error.problem) from None
    except UnknownUserError as error:
        raise SandboxUserUnsupportedError(str(error)) from None
    except UnicodeEncodeError as error:
        raise SandboxTextError(*error.args) from None
    except (FileNotFoundError, PermissionError, IsADirectoryError):
        raise
    except OSError as error:
        if error.filename is None or error.errno in _HOST_ERRNOS:
            raise EngineError(f"The sandbox's host failed: {error}") from error
        kinds = {errno.ENOTDIR: FileNotFoundError, errno.EROFS: PermissionError}
        kind = kinds.get(error.errno or 0, SandboxFileError)
        raise kind(error.errno, error.strerror, error.filename) from None
