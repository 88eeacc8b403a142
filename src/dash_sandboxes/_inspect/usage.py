"""Adds up the records in eval logs, in memory that does not grow with the number of samples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import ConfigError
from .._model.record import SandboxRecord
from .log_files import Header, UnreadableLog, header_of, logs_in
from .logged_samples import LoggedSample, as_number, logged_samples

# An agent can make up any number of names.
_MOST_HOSTS = 10_000
_SMALLEST_BIN = 20  # as a power of two


class Run(NamedTuple):
    """Scores are averaged only where all of these agree."""

    task: str
    task_args: str
    model: str


@dataclass(kw_only=True)
class Log:
    path: str
    task: str | None = None
    task_args: str | None = None
    model: str | None = None
    status: str | None = None
    samples: int = 0
    # Another log that has the same samples, and is counted in this one's place.
    replaced_by: str | None = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Limited:
    """A sample that met a limit."""

    log: str
    task: str
    task_args: str
    model: str
    id: int | str
    epoch: int
    limits: dict[str, list[str]]  # by service
    peak_memory_bytes: int | None
    scores: dict[str, Any]
    failed: bool
    retries: int


@dataclass
class Mean:
    samples: int = 0
    total: float = 0.0

    @property
    def value(self) -> float | None:
        return self.total / self.samples if self.samples else None


@dataclass(kw_only=True)
class Refused:
    host: str
    port: int | None
    samples: int = 0
    attempts: int = 0


@dataclass
class Usage:
    rows: int  # how many samples to list
    logs: list[Log] = field(default_factory=list)
    # By what they have: "read", or why there is no record to read.
    records: Counter[str] = field(default_factory=Counter)
    limited: list[Limited] = field(default_factory=list)
    limited_count: int = 0
    by_limit: Counter[str] = field(default_factory=Counter)
    # By run and scorer: of the samples that met a limit, and of the others that have a record.
    means: dict[tuple[Run, str], tuple[Mean, Mean]] = field(
        default_factory=lambda: defaultdict(lambda: (Mean(), Mean()))
    )
    highest_peak: int | None = None
    watched: int = 0  # the samples whose connections could be seen
    cut_short: int = 0  # those whose record leaves some of them out
    untallied_attempts: int = 0
    _peaks: Counter[int] = field(default_factory=Counter)
    _refused: dict[tuple[str, int | None], Refused] = field(default_factory=dict)

    def histogram(self) -> list[tuple[int, int, int]]:
        """From, below, and the number of samples. Each bin is twice as wide as the last."""
        powers = range(min(self._peaks), max(self._peaks) + 1) if self._peaks else ()
        return [(0 if n == _SMALLEST_BIN else 2 ** (n - 1), 2**n, self._peaks[n]) for n in powers]

    def refused(self) -> list[Refused]:
        """Those that most samples asked for come first."""
        return sorted(self._refused.values(), key=lambda r: (-r.samples, -r.attempts, r.host))

    def add(self, log: Log, sample: LoggedSample) -> None:
        log.samples += 1
        record, run = sample.record, Run(log.task or "", log.task_args or "", log.model or "")
        if isinstance(record, str):
            self.records[record] += 1
            return
        self.records["read"] += 1
        peak = self._add_peak(record)
        self._add_connections(record)
        limits: dict[str, list[str]] = {
            name: list(each.limits_met) for name, each in record.services.items() if each.limits_met
        }
        for scorer, score in sample.scores.items():
            if (number := as_number(score)) is not None:
                mean = self.means[run, scorer][0 if limits else 1]
                mean.samples += 1
                mean.total += number
        self.limited_count += bool(limits)
        self.by_limit.update({limit for met in limits.values() for limit in met})
        if limits and len(self.limited) < self.rows:
            row = Limited(
                log=log.path,
                **run._asdict(),
                id=sample.id,
                epoch=sample.epoch,
                limits=limits,
                peak_memory_bytes=peak,
                scores=dict(sample.scores),
                failed=sample.failed,
                retries=sample.retries,
            )
            self.limited.append(row)

    def _add_peak(self, record: SandboxRecord) -> int | None:
        """That of its largest service: limits are a service's, and peaks do not add up."""
        peaks = (each.peak_memory_bytes for each in record.services.values())
        peak = max((each for each in peaks if each is not None), default=None)
        if peak is not None:
            self._peaks[max(peak.bit_length(), _SMALLEST_BIN)] += 1
            self.highest_peak = max(peak, self.highest_peak or 0)
        return peak

    def _add_connections(self, record: SandboxRecord) -> None:
        self.watched += record.connections is not None
        self.cut_short += record.connections_truncated
        attempts: Counter[tuple[str, int | None]] = Counter()
        for each in record.connections or ():
            if not each.allowed:
                attempts[each.host, each.port] += each.count
        for (host, port), count in attempts.items():
            if (host, port) in self._refused or len(self._refused) < max(_MOST_HOSTS, self.rows):
                refused = self._refused.setdefault((host, port), Refused(host=host, port=port))
                refused.samples += 1
                refused.attempts += count
            else:
                self.untallied_attempts += count


def usage_in(path: Path, rows: int) -> Usage:
    """Of a log, or of all those in a folder. One that cannot be read hides no other."""
    usage = Usage(rows, _logs(_paths(path)))
    for log in usage.logs:
        try:
            for sample in () if log.error or log.replaced_by else logged_samples(Path(log.path)):
                usage.add(log, sample)
        except UnreadableLog as error:
            log.error = str(error)
    return usage


def _paths(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise ConfigError(
            f"There is no log or folder at {path}.",
            remedy="Name an .eval or .json log on this machine, or a folder that holds some.",
        )
    if not (paths := logs_in(path)):
        raise ConfigError(
            f"There are no eval logs in {path}.",
            remedy="Name the eval's --log-dir, which is ./logs by default, or one log.",
        )
    return paths


def _logs(paths: Sequence[Path]) -> list[Log]:
    logs = {path: Log(path=str(path)) for path in paths}
    headers: dict[Path, Header] = {}
    for path, log in logs.items():
        try:
            headers[path] = header = header_of(path)
            log.task, log.status = header.task, header.status
            log.task_args, log.model = header.task_args, header.model
        except UnreadableLog as error:
            log.error = str(error)
    # A retry's log repeats the samples that had ended, and a merged log those of its shards.
    latest: dict[str, Path] = {}
    for path in sorted(headers, key=lambda path: headers[path].created, reverse=True):
        counted = latest.setdefault(headers[path].task_id or str(path), path)
        for merged in (p.with_suffix(".eval") for p in path.parents if p.suffix == ".shards"):
            is_whole = merged in headers and headers[merged].status == "success"
            if is_whole and merged.stat().st_mtime > path.stat().st_mtime:
                counted = merged
        if counted != path:
            logs[path].replaced_by = str(counted)
    return [logs[path] for path in sorted(logs)]
