"""Counts a sample's connections, in a table of bounded size."""

import collections
from typing import Any

from .._model.allow_list import as_address
from .._runtime.redact import printable

MOST_ROWS = 1000
_LONGEST_HOST = 253

Counts = collections.Counter[str]


class Tally:
    def __init__(self) -> None:
        self._rows: dict[tuple[str, str, int | None, bool], Counts] = {}
        # Each kind has its own room, so that a scan cannot crowd out a host that was reached.
        self._sizes = collections.Counter[tuple[bool, bool]]()
        self._is_truncated = False

    def add(self, service: str, host: str, port: int | None, *, allowed: bool) -> Counts:
        """Count one more. The caller adds to the other fields of a `Connection` in the result."""
        host = printable(host[:_LONGEST_HOST]).encode("ascii", "backslashreplace").decode()
        key, kind = (service, host, port, allowed), (allowed, as_address(host) is None)
        if key not in self._rows:
            if self._sizes[kind] >= MOST_ROWS:
                self._is_truncated = True
                return Counts()
            self._sizes[kind] += 1
            self._rows[key] = Counts()
        self._rows[key]["count"] += 1
        return self._rows[key]

    def as_data(self) -> dict[str, Any]:
        """The fields of a `SandboxRecord`."""
        rows = [
            {"service": service, "host": host, "port": port, "allowed": allowed, **counts}
            for (service, host, port, allowed), counts in self._rows.items()
        ]
        return {"connections": rows, "connections_truncated": self._is_truncated}
