"""What Podman's messages mean."""

import enum
import re
from collections.abc import Sequence
from typing import Self

from ...._errors import EngineError, UnknownUserError
from ...._runtime.processes import Result
from ...._runtime.redact import redact

DOCTOR = "Run `dash-sandboxes doctor` to check this host."
_KILLED = range(128 + 1, 128 + 65)


class Cause(enum.Enum):
    """Each with the words of Podman 4.3 to 5, or of its runtime. A message can match several."""

    DATABASE_LOCKED = "database is locked"
    ALREADY_EXISTS = "already exists"
    NO_CONTAINER = "no such container|already been removed"
    NO_IMAGE = "(image|layer) not known|no such (image|object)"
    IMAGE_IN_USE = "image is in use|image used by"
    # A failure of the way to a registry, as opposed to its answer.
    NETWORK_FAULT = "unexpected EOF|connection reset|TLS handshake timeout|HTTP status: 5"
    NO_SUBORDINATE_IDS = "subuid|insufficient UIDs"
    PORT_TAKEN = "address already in use"
    SUBNET_TAKEN = "already used on the host"
    NO_WORKING_DIR = "(?s)workdir.*does not exist"
    NO_EXECUTABLE = "executable file"
    WRONG_ARCHITECTURE = "exec format error"
    UNKNOWN_USER = (
        "unable to find (user|group)|no matching entries in (passwd|group)|must be in range"
        "|cannot set(res| )?[gu]id|(set[gu]id|setgroups|fchown).*invalid argument"
    )
    UNKNOWN_DEVICE = "unresolvable CDI"
    ULIMIT_TOO_HIGH = "setting rlimit"
    NO_SUCH_CPUS = "requested CPUs are not available"


def causes_of(result: Result) -> frozenset[Cause]:
    return frozenset(each for each in Cause if re.search(each.value, result.stderr, re.IGNORECASE))


def reason_of(result: Result) -> str:
    """What podman said was wrong, without secrets or the warnings before it."""
    text = result.stderr.strip()
    _, marker, error = ("\n" + text).partition("\nError: ")
    return redact(error if marker else text) or f"exit code {result.returncode}"


class PodmanError(EngineError):
    """A podman command failed. `output` is all that it said, and `reason` the error in that."""

    causes: frozenset[Cause] = frozenset()
    reason = output = ""

    @classmethod
    def of(cls, args: Sequence[str], result: Result) -> Self:
        has_noun = args[0] in ("container", "image", "network", "volume")
        reason = reason_of(result)
        error = cls(f"`podman {' '.join(args[: 1 + has_noun])}` failed: {reason}", remedy=DOCTOR)
        error.causes, error.reason, error.output = causes_of(result), reason, redact(result.stderr)
        return error


# Inspect logs an error under its class's name, and users search their logs for the public one.
PodmanError.__name__ = EngineError.__name__


def fault_of_stream(result: Result, user: str | None, *, direct: bool) -> str:
    """What went wrong on the host's side, or "" if nothing did."""
    if result.returncode < 0:  # something on the host did this, not the sandbox
        return f"podman was ended by signal {-result.returncode}"
    if result.ok:
        # A guest ends so only when its stream is closed, and podman does on SIGTERM.
        return "" if direct else "podman ended"
    # A guest that fails was killed, or says why. Any other code is podman's own.
    is_the_guests = result.returncode in _KILLED or "dash-sandboxes guest: " in result.stderr
    if is_the_guests and "Error:" not in result.stderr:
        return ""
    if Cause.UNKNOWN_USER in causes_of(result):
        who = f"user {user!r}" if user else "its own user"
        raise UnknownUserError(
            f"The sandbox cannot run commands as {who}: {reason_of(result)}",
            remedy="Name a user in the image's /etc/passwd, or a numeric id that it can have.",
        )
    return reason_of(result)
