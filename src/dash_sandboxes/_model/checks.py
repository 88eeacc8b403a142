"""What `dash-sandboxes doctor` prints. A check reports a fault, and does not raise it."""

from collections.abc import Sequence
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


def not_made(names: Sequence[str], made: Sequence[Check]) -> list[Check]:
    """A skip for each of `names` that was left out, so that silence never passes for success."""
    failed = [check.name for check in made if check.status == "fail"]
    unwell = [check.name for check in made if check.status != "ok"]
    cause = next(iter(failed or reversed(unwell)), None)
    fix = f"See `{cause}` above, then run this again." if cause else "Run this again."
    seen = {check.name for check in made}
    return [Check(name, "skip", "Not tried.", fix) for name in names if name not in seen]
