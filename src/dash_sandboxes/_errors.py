"""Every error that we raise, under one root, sorted by whose failure it is."""

import contextlib
from collections.abc import Iterator
from typing import Literal


class SandboxError(Exception):
    """The root of our errors. Its text is the `problem` and, when known, the `remedy`."""

    def __init__(self, message: str, *, remedy: str | None = None) -> None:
        super().__init__(f"{message}\n{remedy}" if remedy else message)
        self.problem = message
        self.remedy = remedy

    @property
    def message(self) -> str:
        """What Inspect shows and logs, so it holds everything."""
        return str(self)


# The caller's


class ConfigError(SandboxError, ValueError):
    """A config, or a file that it names, is wrong."""

    def __init__(
        self,
        message: str,
        *,
        remedy: str | None = None,
        file: str | None = None,
        line: int | None = None,
        key: str | None = None,
    ) -> None:
        place = f"{file}:{line}" if file and line else file
        super().__init__(": ".join(filter(None, (place, key, message))), remedy=remedy)
        self.problem = message
        self.file = file
        self.line = line
        self.key = key


class UnsupportedError(SandboxError):
    """This engine or host cannot do what was asked."""


class NotRunningError(SandboxError):
    """A sandbox was used before `start` or after `stop`."""


class UnknownUserError(SandboxError):
    """The sandbox cannot run anything as that user."""


def unknown_user(user: str | None, why: str) -> UnknownUserError:
    who = f"user {user!r}" if user else "its own user"
    return UnknownUserError(
        f"The sandbox cannot run commands as {who}: {why}",
        remedy="Name a user in the image's /etc/passwd, or a numeric id that it can have.",
    )


# The host's: these fail an Inspect sample and are never scored


class EngineError(SandboxError):
    """The engine, or the machine under it, is missing or broken."""

    # What an engine's client made of a command that failed. Only that engine reads it.
    _failure: object = None


class ImageError(EngineError):
    """An image could not be found, pulled, built or converted."""


def all_in_one(errors: list[BaseException]) -> BaseException:
    """Every image that is missing, or else the first fault of another kind."""
    missing = [each for each in errors if isinstance(each, ImageError)]
    if len(missing) < len(errors):
        return next(each for each in errors if each not in missing)
    problems = dict.fromkeys(each.problem for each in missing)
    return ImageError("\n".join(problems), remedy=missing[0].remedy)


class StartupError(EngineError):
    """A service did not start, or did not become ready."""

    def __init__(self, message: str, *, service: str = "", remedy: str | None = None) -> None:
        super().__init__(message, remedy=remedy)
        self.service = service


class ProtocolError(EngineError):
    """The other end of a channel sent something that the protocol forbids."""


class EndpointError(EngineError):
    """An outside endpoint is unknown or cannot be reached."""


def ended_by_host(what: str) -> EngineError:
    return EngineError(
        what,
        remedy="A logout does that to rootless containers, unless `loginctl enable-linger` is on; "
        "so do a shutdown and the end of a job. Run the sample again.",
    )


@contextlib.contextmanager
def host_errors(aim: str, remedy: str | None = None) -> Iterator[None]:
    """Inspect would show a bare `OSError` or `TimeoutError` to the model, and score the sample."""
    try:
        yield
    except OSError as error:
        raise EngineError(f"Cannot {aim}: {str(error) or 'timed out'}.", remedy=remedy) from error


# The sandbox's contents, or the command's: an Inspect tool call shows these to the model


class SandboxLostError(SandboxError):
    """The container stopped, or the program in it that serves our calls was killed."""


class CommandTimeoutError(SandboxError, TimeoutError):
    """A call passed its deadline. `stdout` and `stderr` hold what it had printed."""

    def __init__(
        self,
        message: str,
        *,
        stdout: str = "",
        stderr: str = "",
        reason: Literal["command", "no_response"] = "command",
    ) -> None:
        super().__init__(message)
        self.stdout = stdout
        self.stderr = stderr
        self.reason = reason


class OutputLimitError(SandboxError):
    """A file, or a command's output, is over the limit. `stdout` and `stderr` hold the tails."""

    def __init__(
        self,
        message: str,
        *,
        limit: int = 0,
        stdout: str = "",
        stderr: str = "",
        remedy: str | None = None,
    ) -> None:
        super().__init__(message, remedy=remedy)
        self.limit = limit
        self.stdout = stdout
        self.stderr = stderr
