"""Writes the ledger: one JSON line a call, each chained to the line before by its hash.

A line's last member is `"sha256"`: the hash of the line's own bytes with that member left out.
"""

import collections
import contextlib
import fcntl
import hashlib
import json
import os
import stat
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import anyio

from .._errors import EngineError

FORMAT_VERSION = 1
FIRST_LINK = "0" * 64
# Far above any line that we write. It bounds what a reader holds in memory.
MAX_LINE_BYTES = 128 * 1024

_SEAL = b',"sha256":"%s"}\n'
_SEAL_BYTES = len(_SEAL % FIRST_LINK.encode())


class LedgerError(EngineError):
    """A ledger cannot be read or written, or is not as it was written."""


def canonical(value: object) -> bytes:
    """The bytes that `input_sha256` and `output_sha256` are taken over."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def seal(entry: Mapping[str, object]) -> tuple[bytes, str]:
    """The line for an entry, and its hash."""
    body = json.dumps(entry, separators=(",", ":"), allow_nan=False).encode()
    digest = sha256(body)
    return body[:-1] + _SEAL % digest.encode(), digest


def unseal(line: bytes) -> dict[str, Any] | None:
    """The entry on a line, or None if the line does not match its own hash."""
    if line[-_SEAL_BYTES:] != _SEAL % sha256(line[:-_SEAL_BYTES] + b"}").encode():
        return None
    try:
        entry: dict[str, Any] = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if not all(type(entry.get(key)) is int for key in ("format_version", "seq")):
        return None
    if entry["format_version"] > FORMAT_VERSION:
        raise LedgerError(
            f"The ledger has format version {entry['format_version']}, "
            f"and this release reads up to {FORMAT_VERSION}.",
            remedy="Upgrade dash-sandboxes.",
        )
    return entry


class Ledger:
    """Appends to a ledger, which other threads and processes may be appending to as well."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.head = FIRST_LINK
        self._seq = 0
        self._size = 0
        self._unwritten: collections.deque[Mapping[str, object]] = collections.deque()
        self._lock = threading.Lock()
        self.catch_up(create=True)

    def owe(self, record: Mapping[str, object]) -> None:
        """The record is kept until a `catch_up` has written it."""
        self._unwritten.append(record)

    def catch_up(self, *, create: bool = False, wait: bool = True) -> None:
        """Write every record that is still owed. Raises unless the ledger can take more.

        Without `wait`, it raises `BlockingIOError` if another thread or process is writing.
        """
        with self._locked(create, wait) as file:
            self._follow(file)
            while self._unwritten:
                self._write(file, self._unwritten[0])
                self._unwritten.popleft()

    async def catch_up_async(self) -> None:
        """A thread costs more than a line, so only a wait for the lock goes to one."""
        with contextlib.suppress(BlockingIOError):
            return self.catch_up(wait=False)
        await anyio.to_thread.run_sync(self.catch_up, abandon_on_cancel=True)

    def flush(self) -> None:
        """Make the lines survive a power cut. Each survives a kill as soon as it is written."""
        if self._unwritten:
            self.catch_up()
        # The caller may have moved or deleted the ledger since the last call, and owes us nothing.
        with contextlib.suppress(OSError), self.path.open("rb") as file:
            os.fsync(file)

    @contextlib.contextmanager
    def _locked(self, create: bool, wait: bool) -> Iterator[int]:
        if not self._lock.acquire(blocking=wait):
            raise BlockingIOError
        # Opened by name each time, so that a ledger which was moved or deleted is noticed.
        try:
            if create:
                self.path.parent.mkdir(parents=True, exist_ok=True)
            file = os.open(self.path, os.O_RDWR | os.O_APPEND | create * os.O_CREAT, 0o600)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                yield file
            finally:
                # A child forked meanwhile shares the descriptor, so closing might not unlock.
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_UN)
                os.close(file)
        except OSError as error:
            if isinstance(error, BlockingIOError) and not wait:
                raise
            raise LedgerError(
                f"Cannot write the ledger {self.path}: {error.strerror}.",
                remedy="No call runs until it can be written. Fix that, or give another "
                "ledger_path.",
            ) from error
        finally:
            self._lock.release()

    def _write(self, file: int, record: Mapping[str, object]) -> None:
        line, digest = seal(
            {
                "format_version": FORMAT_VERSION,
                "seq": self._seq + 1,
                **record,
                "prev_sha256": self.head,
            }
        )
        try:
            written = 0
            while written < len(line):
                written += os.write(file, line[written:])
        except OSError:
            os.ftruncate(file, self._size)
            raise
        self.head, self._seq, self._size = digest, self._seq + 1, self._size + len(line)

    def _follow(self, file: int) -> None:
        """Take up the chain where the file ends, if someone else has written to it."""
        status = os.fstat(file)
        if not stat.S_ISREG(status.st_mode):
            raise LedgerError(
                f"The ledger {self.path} is not a regular file, so it could not be read back.",
                remedy="Give another ledger_path.",
            )
        size = status.st_size
        if size == self._size:
            return
        if size < self._size:
            raise self._damaged("was cut short while in use")
        start = max(0, size - 2 * MAX_LINE_BYTES)
        lines, newline, unfinished = os.pread(file, size - start, start).rpartition(b"\n")
        if unfinished and unseal(unfinished + b"\n"):
            os.write(file, b"\n")
            return self._follow(file)
        last = unseal(lines.rpartition(b"\n")[2] + newline) if newline else None
        if ((newline or start) and not last) or not is_torn(unfinished):
            raise self._damaged("does not end with a valid entry")
        if unfinished:
            # A writer was killed in mid-line. What it had written is kept beside the ledger.
            aside = os.open(f"{self.path}.torn", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
            with os.fdopen(aside, "ab") as torn:
                torn.write(unfinished + b"\n")
            os.ftruncate(file, size - len(unfinished))
        if last:
            self.head, self._seq = last["sha256"], last["seq"]
        self._size = size - len(unfinished)

    def _damaged(self, how: str) -> LedgerError:
        return LedgerError(
            f"The ledger {self.path} {how}.",
            remedy="Check it with `dash-sandboxes report --ledger`, and give another ledger_path.",
        )


def is_torn(tail: bytes) -> bool:
    """Whether bytes after the last newline could be the start of a line of ours."""
    opening = b'{"format_version":'
    if len(tail) >= MAX_LINE_BYTES or not opening.startswith(tail[: len(opening)]):
        return False
    try:
        json.JSONDecoder().raw_decode(tail.decode(errors="replace"))
    except (ValueError, RecursionError):
        return True
    return False  # a whole entry was not cut short, but edited
