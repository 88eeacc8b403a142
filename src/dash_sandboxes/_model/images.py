"""Reads the settings of an image, which every engine gets in Docker's format."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .project import Healthcheck


def variables_of(config: Mapping[str, Any]) -> dict[str, str]:
    return dict(entry.partition("=")[::2] for entry in config.get("Env") or ())


def healthcheck_of(check: Mapping[str, Any]) -> Healthcheck | None:
    def seconds(key: str) -> float | None:
        return (check.get(key) or 0) / 1e9 or None

    if not check.get("Test"):
        return None
    return Healthcheck(
        test=tuple(check["Test"]),
        interval=seconds("Interval"),
        timeout=seconds("Timeout"),
        retries=check.get("Retries") or None,
        start_period=seconds("StartPeriod"),
        start_interval=seconds("StartInterval"),
    )
