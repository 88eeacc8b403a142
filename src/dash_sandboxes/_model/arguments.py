"""Turns a caller's arguments into what a `Session` takes."""

import numbers
import operator
import os
import posixpath
from collections.abc import Mapping, Sequence

from .configs import check_variables
from .session import NO_LIMIT, Command

SandboxPath = str | os.PathLike[str]


def sandbox_path(working_dir: str, path: SandboxPath) -> str:
    """Not tidied, because `link/..` is not the folder that holds the link."""
    return posixpath.join(working_dir, os.fspath(path))


def as_bytes(contents: str | bytes) -> bytes:
    if isinstance(contents, str):
        return contents.encode()
    return contents if isinstance(contents, bytes) else bytes(memoryview(contents))


def as_limit(name: str, limit: float | None) -> int:
    """A whole number of bytes, from any number: infinity and 1e16 are usual ways to say "none"."""
    if limit is not None and not limit >= 0:
        raise ValueError(f"{name} cannot be negative: give a number of bytes, not {limit}.")
    return NO_LIMIT if limit is None else int(min(limit, NO_LIMIT))


def as_whole_number(name: str, value: int, least: int, most: int) -> int:
    wanted = f"{name} must be a whole number from {least} to {most}, not {value!r}."
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(wanted)
    if not least <= operator.index(value) <= most:
        raise ValueError(wanted)
    return operator.index(value)


def as_separator(separator: str | bytes) -> bytes:
    if not isinstance(separator, str | bytes | bytearray | memoryview):
        raise TypeError(f"The separator must be a str or bytes, not {separator!r}.")
    if not separator:
        raise ValueError("The separator is empty: give the text to wait for, or use read(n).")
    return as_bytes(separator)


def check_read_timeout(timeout: float | None) -> None:
    if timeout is None:
        return
    wanted = f"timeout must be 0 or more seconds, or None, not {timeout!r}."
    if not isinstance(timeout, numbers.Real):
        raise TypeError(wanted)
    if not timeout >= 0:
        raise ValueError(wanted)


def make_command(
    working_dir: str,
    command: str | Sequence[SandboxPath],
    *,
    input: str | bytes | None = None,
    cwd: SandboxPath | None = None,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    timeout: float | None = None,
    output_limit: float = 0,
) -> Command:
    words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
    argv = [os.fspath(word) for word in words]
    if not argv:
        raise ValueError("The command is empty: give at least the name of a program.")
    if timeout is not None and not timeout > 0:
        raise ValueError(f"A timeout of {timeout} is not a positive number of seconds, or None.")
    return Command(
        argv,
        sandbox_path(working_dir, cwd) if cwd else working_dir,
        check_variables({name: str(value) for name, value in env.items()}) if env else {},
        b"" if input is None else as_bytes(input),
        user,
        timeout,
        as_limit("output_limit", output_limit),
    )
