"""Turns a caller's arguments into what a `Session` takes. Shared by the library and providers."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Mapping, Sequence

from .configs import check_variables
from .session import Command

SandboxPath = str | os.PathLike[str]


def sandbox_path(working_dir: str, path: SandboxPath) -> str:
    """Not tidied, because `link/..` is not the folder that holds the link."""
    return posixpath.join(working_dir, os.fspath(path))


def as_bytes(contents: str | bytes) -> bytes:
    if isinstance(contents, str):
        return contents.encode()
    return contents if isinstance(contents, bytes) else bytes(memoryview(contents))


def make_command(
    working_dir: str,
    command: str | Sequence[SandboxPath],
    *,
    input: str | bytes | None = None,
    cwd: SandboxPath | None = None,
    env: Mapping[str, str] | None = None,
    user: str | None = None,
    timeout: float | None = None,
    output_limit: int = 0,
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
        int(output_limit),
    )


def output_text(output: bytes, *, truncated: bool) -> str:
    """A tail may begin inside a character, and marks for its pieces would overfill the limit."""
    start = 0
    while truncated and start < min(3, len(output)) and output[start] & 0xC0 == 0x80:
        start += 1
    return output[start:].decode(errors="replace")
