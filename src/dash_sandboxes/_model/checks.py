"""What `dash-sandboxes doctor` prints.

Each provider's package has a `checks.py` with `async def run_checks() -> list[Check]`. It runs on
the private loop, reports a fault as a `Check` and does not raise.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from .._errors import SandboxError

# "warn": sandboxes start, but something that a task may ask for will not work.
# "skip": it was not tried, and `detail` says why.
Status = Literal["ok", "warn", "fail", "skip"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    detail: str
    # What the user can do about a warning or a failure.
    fix: str | None = None

    @classmethod
    def failed(cls, name: str, error: SandboxError, fix: str | None = None) -> Check:
        return cls(name, "fail", error.problem, error.remedy or fix)
