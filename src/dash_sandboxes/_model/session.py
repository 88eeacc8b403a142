"""The calls that every sandbox serves, whatever carries them.

Coroutines here run on the private loop (`_loop`). Paths are absolute. A failure is:

- the command's: a failed `Completed`, or `PermissionError` if it cannot be executed;
- a file's: the `OSError` for its errno, with `filename` set;
- the sandbox's: `SandboxLostError`, `CommandTimeoutError`, `OutputLimitError`, `UnknownUserError`;
- the host's: `EngineError`. A host-side `OSError` or `TimeoutError` must never escape as itself,
  because Inspect would show it to the model and score the sample.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

DEFAULT_OUTPUT_LIMIT = 10 * 1024**2


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    input: bytes = field(default=b"", repr=False)
    user: str | None = None
    timeout: float | None = None
    output_limit: int = DEFAULT_OUTPUT_LIMIT


@dataclass(frozen=True, slots=True)
class Completed:
    """Each stream holds at most its last `output_limit` bytes; `truncated` if one had more."""

    returncode: int
    stdout: bytes
    stderr: bytes
    truncated: bool = False


@dataclass(frozen=True, slots=True)
class FileInfo:
    """What is known of a path. `mode` holds the permission bits."""

    name: str
    kind: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int | None = None
    mtime: float | None = None

    @property
    def is_dir(self) -> bool:
        return self.kind == "directory"


class Session(Protocol):
    @property
    def working_dir(self) -> str: ...

    async def exec(self, command: Command) -> Completed: ...

    async def read_file(self, path: str, *, user: str | None, limit: int | None) -> bytes: ...

    async def write_file(
        self, path: str, data: bytes, *, user: str | None, mode: int | None = None
    ) -> None:
        """Make the parents and overwrite in place."""

    async def stat(self, path: str, *, user: str | None) -> FileInfo:
        """Follows symlinks."""

    async def list_dir(self, path: str, *, user: str | None) -> list[FileInfo]:
        """Sorted by name. Entries that are symlinks are reported as such."""

    async def close(self) -> None:
        """Repeatable. Calls in flight, and later ones, raise `NotRunningError`."""
