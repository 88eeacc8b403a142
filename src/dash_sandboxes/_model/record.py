"""What is known of what happened in a sandbox."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Connection:
    """All of one service's attempts on one host and port that had the same answer."""

    service: str
    host: str  # a name or an address, in printable ASCII
    port: int | None  # None for a lookup that was refused
    allowed: bool
    count: int = 0
    # Those that were allowed and could not be made, as when the host was down.
    failed: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


@dataclass(frozen=True, kw_only=True)
class SandboxRecord:
    name: str
    # In the order of first use. None if they cannot be seen, as when a service is not filtered.
    connections: tuple[Connection, ...] | None = None
    # There were more hosts than a record holds, and the later ones are left out.
    connections_truncated: bool = False


def record_from(fields: Mapping[str, Any]) -> SandboxRecord:
    """From its plain data."""
    connections = tuple(Connection(**each) for each in fields["connections"])
    return SandboxRecord(**{**fields, "connections": connections})
