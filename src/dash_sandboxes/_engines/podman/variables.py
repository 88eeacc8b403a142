"""Gets variables to podman without putting their values on a command line."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._errors import UnsupportedError

# Podman reads an env file a line at a time, into a buffer of 64 KiB.
_LONGEST_LINE = 60_000
_STEERS_PODMAN = re.compile(
    r"(LD|DYLD|GLIBC|XDG|DBUS|_?CONTAINERS?|PODMAN|_?BUILDAH|STORAGE|REGISTRIES|SSL_CERT)_.*"
    r"|PATH|HOME|TMPDIR|GCONV_PATH|REGISTRY_AUTH_FILE|DOCKER_CONFIG|NOTIFY_SOCKET|LISTEN_FDS"
    r"|GODEBUG|GOGC|GOMAXPROCS|GOMEMLIMIT|GOTRACEBACK|DASH_SANDBOXES_.*|.*\*",
    re.DOTALL,
)


@dataclass(frozen=True)
class Invocation:
    """Flags, and the stdin and the environment that they point podman to."""

    flags: tuple[str, ...]
    stdin: bytes | None = field(default=None, repr=False)
    env: Mapping[str, str] = field(default_factory=dict, repr=False)


def for_container(variables: Mapping[str, str]) -> Invocation:
    lines, inherited = [], {}
    for name, value in variables.items():
        line = f"{name}={value}".encode(errors="surrogateescape")
        if len(line) < _LONGEST_LINE and re.fullmatch(rb"[^\s#][^\r\n]*", line):
            lines.append(line + b"\n")
        elif _STEERS_PODMAN.fullmatch(name):
            raise UnsupportedError(
                f"The value of {name} has several lines or is very long. Podman can take such a "
                "value only from its own environment, where this name would change how it runs.",
                remedy="Put the value on one line, or set it in the image.",
            )
        else:
            inherited[name] = value
    flags = [f"--env={name}" for name in inherited]
    if lines:
        flags.append("--env-file=/dev/stdin")
    return Invocation(tuple(flags), b"".join(lines) or None, inherited)


def for_build(arguments: Mapping[str, str]) -> Invocation:
    """Names such as PATH must go on the command line: Podman 4.3 has no file for them."""
    inherited = {k: v for k, v in arguments.items() if not _STEERS_PODMAN.fullmatch(k)}
    flags = [
        f"--build-arg={name}" if name in inherited else f"--build-arg={name}={value}"
        for name, value in arguments.items()
    ]
    return Invocation(tuple(flags), env=inherited)
