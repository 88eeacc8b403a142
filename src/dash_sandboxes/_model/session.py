"""The calls that every sandbox serves, whatever carries them.

Coroutines here run on the private loop. Paths are absolute. A failure is:

- the command's: a failed `ExecResult`, or `PermissionError` if it cannot be executed;
- a file's: the `OSError` for its errno, with `filename` set;
- the sandbox's: `SandboxLostError`, `CommandTimeoutError`, `OutputLimitError`, `UnknownUserError`;
- the host's: `EngineError`. A host-side `OSError` or `TimeoutError` must never escape as itself,
  because Inspect would show it to the model and score the sample.
"""

import stat
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

DEFAULT_OUTPUT_LIMIT = 10 * 1024**2
NO_LIMIT = 1 << 62

FileKind = Literal["file", "directory", "symlink", "other"]
_KINDS: dict[int, FileKind] = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "directory",
    stat.S_IFLNK: "symlink",
}


@dataclass(frozen=True, slots=True)
class Command:
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    input: bytes = field(default=b"", repr=False)
    user: str | None = None
    timeout: float | None = None
    output_limit: int = DEFAULT_OUTPUT_LIMIT


@dataclass(frozen=True, repr=False)
class ExecResult:
    """`truncated` says that a stream passed the limit, and only its tail is here."""

    returncode: int
    stdout_bytes: bytes
    stderr_bytes: bytes
    truncated: bool = False

    @property
    def success(self) -> bool:
        return self.returncode == 0

    @property
    def stdout(self) -> str:
        return self._text(self.stdout_bytes)

    @property
    def stderr(self) -> str:
        return self._text(self.stderr_bytes)

    def _text(self, output: bytes) -> str:
        """A tail may begin inside a character, and marks for its pieces would pass the limit."""
        start = 0
        while self.truncated and start < min(3, len(output)) and output[start] & 0xC0 == 0x80:
            start += 1
        return output[start:].decode(errors="replace")

    def __repr__(self) -> str:
        return f"ExecResult({self.returncode}, stdout={self.stdout!r}, stderr={self.stderr!r})"


@dataclass(frozen=True, slots=True)
class FileInfo:
    """What is known of a path. `mode` holds the permission bits."""

    name: str
    kind: FileKind
    size: int
    mode: int | None = None
    mtime: float | None = None

    @property
    def is_dir(self) -> bool:
        return self.kind == "directory"


def kind_of(mode: int) -> FileKind:
    return _KINDS.get(mode & 0o170000, "other")


class Session(Protocol):
    @property
    def working_dir(self) -> str: ...

    async def exec(self, command: Command) -> ExecResult: ...

    async def read_file(self, path: str, *, user: str | None, limit: int | None) -> bytes: ...

    async def write_file(
        self, path: str, data: bytes, *, user: str | None, mode: int | None = None
    ) -> None:
        """Make the parents and overwrite in place."""

    async def stat(self, path: str, *, user: str | None) -> FileInfo:
        """Follows symlinks."""

    async def list_dir(self, path: str, *, user: str | None) -> list[FileInfo]:
        """Sorted by name. Entries that are symlinks are reported as such."""

    async def make_dirs(self, path: str, *, user: str | None) -> None: ...

    async def remove(self, path: str, *, user: str | None) -> None:
        """A file, a link or an empty folder."""

    async def rename(self, path: str, new_path: str, *, user: str | None) -> None: ...

    async def close(self) -> None:
        """Repeatable. Calls in flight, and later ones, raise `NotRunningError`."""
