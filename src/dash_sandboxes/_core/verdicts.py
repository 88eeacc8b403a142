"""Whose failure it is: every rule, as a function of the evidence. `blame.py` gathers that.

The sandbox's failures reach the model and are scored. The host's fail the sample.
"""

from dataclasses import dataclass, field
from typing import Literal

from .._channel.judge import Loss
from .._errors import (
    EndpointError,
    EngineError,
    ProtocolError,
    SandboxError,
    SandboxLostError,
    UnknownUserError,
    ended_by_host,
)
from .._model.engine import ContainerState
from .._model.evidence import Amount, EndpointUse, FailedConnection, Inside, Room
from .._runtime.redact import redact

# Who has filled the store, if it is full.
Filler = Literal["sandbox", "host"] | None

# A store with less than this, and less than a tenth, is short of room for ordinary work.
_AMPLE = Amount(kib=1 << 20, files=100_000)
# A file system refuses writes a little before its last block has gone.
_NEXT_TO_NOTHING = Amount(kib=1 << 10, files=8)
_A_CROWD = 4
# All of a host's containers share some 3,000. A sandbox with fewer than this has not used them up.
_MANY_TERMINALS = 1024


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """About a guest that is gone or never came, gathered when it happened."""

    container: str
    loss: Loss
    state: ContainerState
    has_greeted: bool
    # Some guest has run here, so the contents may have been worked on.
    has_served: bool = True
    has_lost_a_guest: bool = False
    # The guest's, when it did not start, and whether that user had one before.
    user: str | None = None
    user_was_served: bool = False
    store: Filler = None
    # What `is_blocked` last said while we waited for it.
    blocked: str | None = None
    # At the sandbox's start, at the last look before the failure, and after it.
    at_first: Inside = field(default_factory=Inside)
    before: Inside = field(default_factory=Inside)
    now: Inside = field(default_factory=Inside)


def of_lost_guest(evidence: Evidence) -> SandboxError:
    state, loss = evidence.state, evidence.loss
    damage = _damage(evidence)
    if state.by_host:
        return ended_by_host(f"The sandbox {evidence.container} was {state.description}.")
    if evidence.store == "host":
        return full_store()
    if not state.running:
        return _lost(f"The sandbox is not running: {state.description}", state.exhausted)
    if isinstance(loss.reason, UnknownUserError) and not damage:
        return _of_unknown_user(evidence, loss.reason)
    # We could not even ask the engine, or something between us spoke out of turn.
    is_ours = isinstance(loss.reason, EngineError) and not isinstance(loss.reason, ProtocolError)
    said = redact(loss.reason.problem if isinstance(loss.reason, SandboxError) else loss.reason)

    if evidence.has_greeted:
        # With a client or a network in between, nothing shows that the sandbox did this.
        if not (loss.direct or damage) and (said or loss.went_silent):
            why = said or "it went silent"
            return EngineError(f"Lost the connection to {evidence.container}: {why}")
        what = "stopped answering" if loss.went_silent else "was killed"
        return _lost(f"The sandbox's command runner {what}", damage)
    if damage and (not is_ours or evidence.store == "sandbox"):
        return _lost("The sandbox cannot start a command", damage)
    if isinstance(loss.reason, ProtocolError):
        return loss.reason
    if loss.went_silent:
        return EngineError(
            f"No answer from {evidence.container}{f': {said}' if said else '.'}",
            remedy="The host may be overloaded: try fewer sandboxes at once.",
        )
    if not said and _may_hold_a_killer(evidence):  # the engine did its part
        return _lost("The sandbox cannot start a command", "new processes are killed")
    return EngineError(
        f"Cannot open a channel into {evidence.container}: {said or 'no reason given'}",
        remedy="Run `dash-sandboxes doctor`.",
    )


def is_blocked(at_first: Inside, before: Inside, now: Inside) -> str | None:
    """Why a guest that is being started will never come."""
    if paths := now.blocking - at_first.blocking:
        return f"its {min(paths)} cannot be read"
    return "new processes are stopped" if now.stopped_pids - before.stopped_pids else None


def _damage(evidence: Evidence) -> str | None:
    """What the contents have done. Counters count only what happened with this failure."""
    at_first, before, now = evidence.at_first, evidence.before, evidence.now
    if evidence.state.exhausted:
        return evidence.state.exhausted
    if now.oom_kills > before.oom_kills:
        return "out of memory"
    if now.pids_refused > before.pids_refused:
        return "no pids left"
    if evidence.has_greeted or not evidence.has_served:
        return None
    if evidence.store == "sandbox":
        return "it has filled its disk"
    if paths := now.unsound - at_first.unsound:
        return f"its {min(paths)} is broken"
    if now.engine_files != at_first.engine_files:
        return "it has changed the files that its engine needs"
    return evidence.blocked if evidence.loss.went_silent else None


def _may_hold_a_killer(evidence: Evidence) -> bool:
    """It would have met a guest already, and be a process that came after the start."""
    is_unseen = not evidence.at_first.pids
    return evidence.has_lost_a_guest and (
        is_unseen or bool(evidence.now.pids - evidence.at_first.pids)
    )


def _of_unknown_user(evidence: Evidence, error: UnknownUserError) -> SandboxError:
    """A user who was never there is the caller's mistake."""
    user, _, group = (evidence.user or "").partition(":")
    if evidence.user_was_served or user in evidence.at_first.users - evidence.now.users:
        who = f"user {evidence.user!r}" if evidence.user else "user"
        lost = SandboxLostError(f"The sandbox's {who} is gone from its /etc/passwd.")
    elif group in evidence.at_first.groups - evidence.now.groups:
        lost = SandboxLostError(f"The sandbox's group {group!r} is gone from its /etc/group.")
    else:
        return error
    lost.__cause__ = error
    return lost


def _lost(what: str, why: str | None) -> SandboxLostError:
    return SandboxLostError(f"{what} ({why})." if why else f"{what}.")


def of_lack_of_terminals(held: int | None) -> EngineError | None:
    """Only its contents can have hidden them."""
    if held is None or held >= _MANY_TERMINALS:
        return None
    return EngineError(
        "The host has no terminals left, and this sandbox did not use them up.",
        remedy="Raise the host's kernel.pty.max, or run fewer sandboxes at once.",
    )


# The store


def is_full(room: Room) -> bool:
    return bool(_scarce(room, _NEXT_TO_NOTHING, share=100))


def is_short(room: Room) -> bool:
    is_ample = room.free.kib >= _AMPLE.kib and room.free.files >= _AMPLE.files  # the quick answer
    return not is_ample and bool(_scarce(room, _AMPLE, share=10))


def has_filled(written: Amount, room: Room, free_at_first: Amount) -> bool:
    """Whether a sandbox that wrote this much, and then met the store's end, is to blame.

    It must have had ample room, and most of what there was.
    """
    return all(
        written[kind] + room.free[kind] >= max(min(_AMPLE[kind], room.size[kind] // 10), half)
        for kind in _scarce(room, _AMPLE, share=10)
        for half in [free_at_first[kind] // 2]
    )


def has_used_quota(written: Amount) -> bool:
    """No figure shows how much of a quota was left."""
    return written.kib >= _AMPLE.kib


def full_store() -> EngineError:
    return EngineError(
        "The disk that holds the sandboxes is full, and this one did not fill it.",
        remedy="Free some space there, or move the engine's store to a larger disk.",
    )


def _scarce(room: Room, least: Amount, *, share: int) -> list[int]:
    """The fields of an `Amount` that are. A file system that does not count one gives it size 0."""
    kinds = range(len(least))
    return [kind for kind in kinds if room.free[kind] < min(least[kind], room.size[kind] // share)]


# Outside endpoints


def of_endpoints(use: EndpointUse, *, failed: bool) -> EngineError | None:
    """A command that could not reach a host service must not pass for the model's failure."""
    outages = [each for each in use.failures if not _is_own_flood(each)]
    if problems := [each.problem for each in outages if failed or not each.has_recovered]:
        remedy = "Start that service, or correct its URL."
        return EndpointError(" ".join(dict.fromkeys(problems)), remedy=remedy)
    if failed and use.stalled_seconds:
        return EngineError(
            f"This process was paused for {use.stalled_seconds:.0f} s, while a command that has "
            "now failed was connected to an outside endpoint through it.",
            remedy="Run the sample again.",
        )
    return None


def _is_own_flood(failure: FailedConnection) -> bool:
    """A server whose queue is full lets new connections time out. It does not refuse them."""
    return failure.timed_out and failure.others >= _A_CROWD and failure.others_unanswered > 0
