"""What a log says of each sample: how it ended, and its sandbox's record."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal

from inspect_ai.scorer import CORRECT, INCORRECT, NOANSWER, PARTIAL, value_to_float
from pydantic import TypeAdapter, ValidationError

from .._model.record import EVENT_SOURCE, FORMAT_VERSION, SandboxRecord
from .log_files import UnreadableLog, samples_of

_ATTACHMENT = "attachment://"
_RECORD = TypeAdapter(SandboxRecord)
_to_float = value_to_float()

NoRecord = Literal["missing", "later", "damaged"]


@dataclass(frozen=True, kw_only=True)
class LoggedSample:
    id: int | str
    epoch: int
    scores: Mapping[str, Any]
    failed: bool
    retries: int
    # Of the last attempt, which is the one that was scored.
    record: SandboxRecord | NoRecord


def logged_samples(path: Path) -> Iterator[LoggedSample]:
    for fields in samples_of(path):
        try:
            sample = _sample(fields)
        except (LookupError, TypeError, AttributeError, RecursionError) as error:
            raise UnreadableLog("has a sample that is damaged") from error
        yield sample


def as_number(score: object) -> float | None:
    """What Inspect's metrics make of it. None for a score that they would only warn of."""
    if isinstance(score, int | float) or score in (CORRECT, INCORRECT, PARTIAL, NOANSWER):
        return _to_float(score)
    if isinstance(score, str):
        with contextlib.suppress(ValueError):
            if score.lower() in ("yes", "true", "no", "false") or math.isfinite(float(score)):
                return _to_float(score)
    return None


def _sample(fields: Mapping[str, Any]) -> LoggedSample:
    scores = fields.get("scores") or {}
    return LoggedSample(
        id=fields["id"],
        epoch=fields["epoch"],
        scores={name: _plain(score["value"], {}) for name, score in scores.items()},
        failed=bool(fields.get("error")),
        retries=len(fields.get("error_retries") or ()),
        record=_record(fields),
    )


def _record(sample: Mapping[str, Any]) -> SandboxRecord | NoRecord:
    for event in reversed(sample.get("events") or ()):
        if event["event"] == "info" and event.get("source") == EVENT_SOURCE:
            return _parsed(_plain(event.get("data"), sample.get("attachments") or {}))
    return "missing"


def _parsed(stored: object) -> SandboxRecord | NoRecord:
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        return "damaged"
    if version > FORMAT_VERSION:
        return "later"
    try:
        return _RECORD.validate_python(stored)
    except ValidationError:
        return "damaged"


def _plain(value: object, attachments: Mapping[str, str]) -> Any:
    """As it was logged. Inspect moves each long string of an event to the sample's attachments."""
    if isinstance(value, dict):
        return {key: _plain(each, attachments) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each, attachments) for each in value]
    if isinstance(value, str) and value.startswith(_ATTACHMENT):
        return attachments.get(value.removeprefix(_ATTACHMENT), value)
    return float(value) if isinstance(value, Decimal) else value
