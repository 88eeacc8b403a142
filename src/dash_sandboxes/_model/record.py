"""What is known of what happened in a sandbox."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

# A sample's log holds its record as the data of an info event from this source.
EVENT_SOURCE = "dash_sandboxes"
FORMAT_VERSION = 1

Limit = Literal["memory", "disk", "pids"]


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
class ServiceRecord:
    """What one service ran on, and what it used. What the host cannot measure is None."""

    image: str | None = None  # None for one that was built and has no name
    image_digest: str | None = None
    peak_memory_bytes: int | None = None
    cpu_seconds: float | None = None
    oom_kills: int | None = None
    disk_bytes: int | None = None
    # None where no limit is in force.
    memory_limit_bytes: int | None = None
    disk_limit_bytes: int | None = None
    # Those for which a process was killed or refused, or the sandbox was stopped.
    limits_met: tuple[Limit, ...] = ()


@dataclass(frozen=True, kw_only=True)
class SandboxRecord:
    name: str
    services: Mapping[str, ServiceRecord] = field(default_factory=dict, hash=False)
    # In the order of first use. None if they cannot be seen, as when a service is not filtered.
    connections: tuple[Connection, ...] | None = None
    # There were more hosts than a record holds, and the later ones are left out.
    connections_truncated: bool = False


@dataclass(frozen=True, order=True)
class Change:
    """A path at which a service's files differ from its image's."""

    path: str
    kind: Literal["added", "changed", "deleted"]


def as_stored(record: SandboxRecord) -> dict[str, Any]:
    """In JSON's own types."""
    return {"format_version": FORMAT_VERSION, **json.loads(json.dumps(asdict(record)))}


def record_from(fields: Mapping[str, Any]) -> SandboxRecord:
    """From its plain data, as a link carries it."""
    connections = tuple(Connection(**each) for each in fields["connections"])
    return SandboxRecord(**{**fields, "connections": connections})
