"""The facts from which the core decides whose failure something is. Nothing here is a verdict."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class Machine:
    """Where a container runs. The `name` of this process's own engine host is ""."""

    architecture: str
    name: str = ""


class Amount(NamedTuple):
    """Of a file system, which can run out of either."""

    kib: int
    files: int


class Room(NamedTuple):
    """The file system that holds a container's writable layer."""

    free: Amount
    size: Amount


@dataclass(frozen=True, kw_only=True)
class Inside:
    """A container's contents, seen from its host at one moment. Only differences mean anything.

    What the host cannot see keeps its default.
    """

    # The paths that a runtime needs to start a process, and that are not what it needs.
    unsound: frozenset[str] = frozenset()
    # Those of them on which it would wait for ever.
    blocking: frozenset[str] = frozenset()
    # Changes with the files that the engine keeps inside, and runs for each new process.
    engine_files: str = ""
    users: frozenset[str] = frozenset()
    groups: frozenset[str] = frozenset()
    pids: frozenset[int] = frozenset()
    stopped_pids: frozenset[int] = frozenset()
    sleeping_programs: frozenset[str] = frozenset()
    oom_kills: int = 0
    pids_refused: int = 0
    room: Room | None = None


class Usage(NamedTuple):
    """Of a container, since it was first started. None for what its host cannot measure."""

    peak_memory_bytes: int | None = None
    cpu_seconds: float | None = None
    oom_kills: int | None = None
    pids_refused: int | None = None


@dataclass(frozen=True, kw_only=True)
class FailedConnection:
    """To an outside endpoint. The counts are of the sandbox's other connections to it then."""

    problem: str
    timed_out: bool
    others: int
    others_unanswered: int  # the endpoint's machine had taken them, and sent nothing
    has_recovered: bool = False


class EndpointUse(NamedTuple):
    """What became of the outside endpoints while one command ran."""

    failures: list[FailedConnection]
    # For how long this process was paused while it had connections to carry.
    stalled_seconds: float
