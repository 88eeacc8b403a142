"""Reads a ledger back and checks its chain, a line at a time."""

import collections
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._errors import ConfigError
from ._ledger import FIRST_LINK, MAX_LINE_BYTES, LedgerError, is_torn, unseal

# Agents choose tool names, so a summary that kept them all would grow with the ledger.
_MAX_NAMES = 64
_MAX_FAILURES = 20
_FIELDS = {"tool": str, "ok": bool, "time": str, "prev_sha256": str}


@dataclass(frozen=True, kw_only=True)
class LedgerSummary:
    """What `verify_ledger` found. The counts cover the lines that were read before a fault.

    Attributes:
        intact: Whether every line follows from the one before it.
        bad_line: The first line that was changed or removed, counting from 1.
        problem: That fault, in words.
        head: The last good line's hash. Keep it elsewhere, to check the ledger against later.
        torn_bytes: The length of an unfinished last line, as a kill in mid-write leaves.
        tools: Calls by tool.
        errors: Calls that did not succeed, by code.
        first_failures: The first twenty such entries.
    """

    path: str
    intact: bool
    bad_line: int | None
    problem: str | None
    lines: int
    head: str
    torn_bytes: int
    tools: dict[str, int]
    errors: dict[str, int]
    first_failures: list[dict[str, Any]]


class _BrokenChain(LedgerError):
    def __init__(self, path: Path, line: int, how: str) -> None:
        self.line = line
        self.finding = f"Line {line} {how}."
        super().__init__(f"The ledger {path} is not as it was written. {self.finding}")


class _Reader:
    def __init__(self, path: str | os.PathLike[str], expected_head: str | None) -> None:
        # No line has a mistyped head, and an intact ledger would be blamed for that.
        if expected_head is not None and not re.fullmatch("[0-9a-fA-F]{64}", expected_head):
            raise ConfigError(f"A head is 64 hexadecimal digits, not {expected_head!r}.")
        self.path = Path(path)
        self.expected_head = expected_head and expected_head.lower()
        self.lines = 0
        self.head = FIRST_LINK
        self.torn_bytes = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        expected_at = 0 if self.expected_head == FIRST_LINK else None
        for line in self._raw_lines():
            # A line that lacks only its newline is whole, as it is to the writer.
            entry = unseal(line if line.endswith(b"\n") else line + b"\n")
            if entry is None and not line.endswith(b"\n") and is_torn(line):
                self.torn_bytes = len(line)
                break
            yield self._accept(entry)
            if self.head == self.expected_head:
                expected_at = self.lines
        if self.expected_head in (None, self.head):
            return
        if expected_at is not None:
            raise _BrokenChain(self.path, expected_at + 1, "was added after the expected head")
        raise _BrokenChain(
            self.path,
            self.lines + 1,
            "was removed, or the chain was rewritten: no line has the expected head",
        )

    def _raw_lines(self) -> Iterator[bytes]:
        try:
            with self.path.open("rb") as file:
                while line := file.readline(MAX_LINE_BYTES):
                    yield line
        except OSError as error:
            raise LedgerError(f"Cannot read the ledger {self.path}: {error.strerror}.") from error

    def _accept(self, entry: dict[str, Any] | None) -> dict[str, Any]:
        number = self.lines + 1
        if entry is None or any(type(entry.get(key)) is not kind for key, kind in _FIELDS.items()):
            raise _BrokenChain(self.path, number, "was changed")
        if entry["seq"] > number:
            raise _BrokenChain(self.path, number, "was removed or moved")
        if entry["seq"] < number:
            raise _BrokenChain(self.path, number, "was inserted")
        if entry["prev_sha256"] != self.head:
            raise _BrokenChain(
                self.path,
                max(1, number - 1),
                "was replaced" if number == 1 else "was replaced, or the line after it was",
            )
        self.lines, self.head = number, entry["sha256"]
        return entry


def read_ledger(
    path: str | os.PathLike[str], *, head: str | None = None
) -> Iterator[dict[str, Any]]:
    """Yield a ledger's entries, and raise `LedgerError` on reaching a fault in its chain.

    With `head`, the last line must have that hash, which shows that none is missing from the end.
    """
    return iter(_Reader(path, head))


def verify_ledger(path: str | os.PathLike[str], *, head: str | None = None) -> LedgerSummary:
    """Check a ledger as `read_ledger` does, and summarise it. A fault is reported, not raised.

    The chain is not signed. It shows neither who wrote it, nor that the writer's clock was right,
    nor what a command did, nor what the host changed in the workspace.
    """
    reader = _Reader(path, head)
    tools: collections.Counter[str] = collections.Counter()
    errors: collections.Counter[str] = collections.Counter()
    failures: list[dict[str, Any]] = []
    fault = None
    try:
        for entry in reader:
            _count(tools, "(unknown)" if entry.get("error") == "unknown_tool" else entry["tool"])
            if not entry["ok"]:
                _count(errors, str(entry.get("error")))
                if len(failures) < _MAX_FAILURES:
                    failures.append(entry)
    except _BrokenChain as error:
        fault = error
    return LedgerSummary(
        path=str(reader.path),
        intact=fault is None,
        bad_line=fault.line if fault else None,
        problem=fault.finding if fault else None,
        lines=reader.lines,
        head=reader.head,
        torn_bytes=reader.torn_bytes,
        tools=dict(tools.most_common()),
        errors=dict(errors.most_common()),
        first_failures=failures,
    )


def _count(counts: collections.Counter[str], name: str) -> None:
    counts[name if name in counts or len(counts) < _MAX_NAMES else "(other)"] += 1
