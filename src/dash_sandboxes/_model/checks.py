"""What `dash-sandboxes doctor` prints. A check reports a fault, and does not raise it."""

from dataclasses import dataclass
from typing import Literal, Self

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
    def failed(cls, name: str, error: SandboxError, fix: str | None = None) -> Self:
        return cls(name, "fail", error.problem, error.remedy or fix)
