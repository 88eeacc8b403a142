"""The rules of blame, on evidence that is written down."""

import pytest

from dash_sandboxes import (
    EndpointError,
    EngineError,
    ProtocolError,
    SandboxLostError,
    UnknownUserError,
)
from dash_sandboxes._channel.judge import Loss
from dash_sandboxes._core import verdicts
from dash_sandboxes._model.engine import ContainerState
from dash_sandboxes._model.evidence import Amount, EndpointUse, FailedConnection, Inside, Room

GIB = 1 << 20
RUNNING = ContainerState(running=True, description="running")
EXITED = ContainerState(running=False, description="exited with code 1", exit_code=1)
PAUSED = ContainerState(running=False, description="paused", by_host=True)
ONE_KILL, NO_NULL = Inside(oom_kills=1), Inside(unsound=frozenset({"/dev/null"}))
KILLED = {"loss": Loss(""), "has_lost_a_guest": True, "at_first": Inside(pids=frozenset({1, 2}))}
BOB, UNKNOWN = Inside(users=frozenset({"bob"})), Loss(UnknownUserError("who?"))


@pytest.mark.parametrize(
    ("evidence", "verdict"),
    [
        ({}, EngineError),
        ({"now": ONE_KILL}, SandboxLostError),
        ({"before": ONE_KILL, "now": ONE_KILL}, EngineError),
        ({"before": NO_NULL, "now": NO_NULL}, SandboxLostError),
        ({"at_first": NO_NULL, "now": NO_NULL}, EngineError),
        ({"now": NO_NULL, "loss": Loss(EngineError("no descriptors"))}, EngineError),
        ({"now": NO_NULL, "state": PAUSED}, EngineError),
        ({"state": EXITED}, SandboxLostError),
        ({"state": EXITED, "store": "host"}, EngineError),
        ({"store": "sandbox"}, SandboxLostError),
        ({"loss": Loss(ProtocolError("noise"))}, ProtocolError),
        (
            {"loss": Loss(ProtocolError("noise")), "now": Inside(engine_files="new")},
            SandboxLostError,
        ),
        ({"loss": Loss("", went_silent=True)}, EngineError),
        ({"loss": Loss("", went_silent=True), "blocked": "stopped"}, SandboxLostError),
        (KILLED | {"now": Inside(pids=frozenset({1, 9}))}, SandboxLostError),
        (KILLED | {"now": Inside(pids=frozenset({1, 2}))}, EngineError),
        (KILLED | {"now": Inside(pids=frozenset({1, 9})), "has_lost_a_guest": False}, EngineError),
        ({"loss": UNKNOWN, "user": "bob", "at_first": BOB}, SandboxLostError),
        ({"loss": UNKNOWN, "user": "typo", "at_first": BOB}, UnknownUserError),
    ],
)
def test_a_guest_that_cannot_start(evidence, verdict):
    usual = {"container": "c", "loss": Loss("it broke"), "state": RUNNING, "has_greeted": False}
    assert type(verdicts.of_lost_guest(verdicts.Evidence(**usual | evidence))) is verdict


@pytest.mark.parametrize(
    ("written", "free_at_first", "is_to_blame"),
    [
        (90 * GIB, 100 * GIB, True),
        (40 * GIB, 100 * GIB, False),
        (4, 100 * GIB, False),
        (GIB // 10, GIB // 10, False),  # it never had room to work in
    ],
)
def test_who_has_filled_a_large_disk(written, free_at_first, is_to_blame):
    room = Room(free=Amount(0, 10**6), size=Amount(1000 * GIB, 10**7))
    assert verdicts.is_full(room)
    assert (
        verdicts.has_filled(Amount(written, 5), room, Amount(free_at_first, 10**6)) == is_to_blame
    )


def test_a_file_system_that_counts_nothing_is_never_full():
    assert not verdicts.is_short(Room(free=Amount(0, 0), size=Amount(0, 0)))
    assert not verdicts.is_short(Room(free=Amount(5 * GIB, 0), size=Amount(10**4 * GIB, 0)))


@pytest.mark.parametrize(
    ("facts", "failed", "verdict"),
    [
        ({}, False, EndpointError),
        ({"has_recovered": True}, True, EndpointError),
        ({"has_recovered": True}, False, type(None)),
        ({"others": 200, "others_unanswered": 5}, True, type(None)),
        ({"others": 200}, True, EndpointError),  # nothing gets through at all
        ({"others": 200, "others_unanswered": 5, "timed_out": False}, True, EndpointError),
    ],
)
def test_a_connection_that_failed(facts, failed, verdict):
    usual = {"problem": "down", "timed_out": True, "others": 0, "others_unanswered": 0}
    use = EndpointUse([FailedConnection(**usual | facts)], stalled_seconds=0)
    assert type(verdicts.of_endpoints(use, failed=failed)) is verdict


def test_a_command_that_fails_while_we_do_not_carry_its_connection():
    use = EndpointUse([], stalled_seconds=50)
    assert "paused for 50 s" in str(verdicts.of_endpoints(use, failed=True))
    assert verdicts.of_endpoints(use, failed=False) is None
