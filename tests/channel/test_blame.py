"""The verdicts, and what of a container's log is shown with them."""

import asyncio

import pytest

from dash_sandboxes import EngineError, SandboxLostError, UnknownUserError
from dash_sandboxes._channel.judge import Loss
from dash_sandboxes._core.blame import Blame, last_output
from dash_sandboxes._model.engine import ContainerState
from dash_sandboxes._runtime.redact import hiding
from tests.core.fakes import Unremarkable

SECRETS = [("KEY", "hunter2-hunter2")]
RUNNING = ContainerState(running=True, description="running")
EXHAUSTED = ContainerState(running=True, description="running", exhausted="no pids left")
EXITED = ContainerState(running=False, description="exited with code 3", exit_code=3)


class Reporting(Unremarkable):
    """A container that has only a state and a log."""

    name = "reporting"

    def __init__(self, state=RUNNING, log=""):
        self._state, self._log = state, log

    async def state(self):
        return self._state

    async def logs(self):
        if isinstance(self._log, Exception):
            raise self._log
        return self._log


@pytest.mark.parametrize(
    ("state", "reason", "direct", "went_silent", "verdict"),
    [
        (RUNNING, "", True, False, SandboxLostError),
        (RUNNING, "", True, True, SandboxLostError),
        (RUNNING, "", False, False, SandboxLostError),
        (RUNNING, "", False, True, EngineError),
        (RUNNING, "connection reset", False, False, EngineError),
        (EXHAUSTED, "connection reset", False, True, SandboxLostError),
        (EXITED, "no such container", False, False, SandboxLostError),
    ],
)
async def test_a_lost_guest(state, reason, direct, went_silent, verdict):
    blame = Blame(Reporting(state), ())
    assert type(await blame.why_lost(Loss(reason, direct, went_silent))) is verdict
    assert blame.container_died == (state is EXITED)


@pytest.mark.parametrize(
    ("state", "reason", "has_served", "is_last_try", "verdict"),
    [
        (RUNNING, "failed", False, False, type(None)),
        (RUNNING, "failed", False, True, EngineError),
        (RUNNING, "failed", True, True, EngineError),
        (RUNNING, "", True, True, EngineError),
        (RUNNING, "", False, True, EngineError),
        (RUNNING, EngineError("no descriptors"), True, True, EngineError),
        (RUNNING, UnknownUserError("who?"), False, False, UnknownUserError),
        (EXHAUSTED, "failed", False, True, SandboxLostError),
        (EXITED, "failed", False, False, SandboxLostError),
    ],
)
async def test_a_guest_that_did_not_start(state, reason, has_served, is_last_try, verdict):
    blame = Blame(Reporting(state), ())
    if has_served:
        blame.guest_started(None, None)
    error = await blame.why_not_started(None, Loss(reason), is_last_try=is_last_try)
    assert type(error) is verdict


async def test_secrets_are_hidden_whoever_asks(caplog):
    said = "key is hunter2-hunter2"
    running = Blame(Reporting(), SECRETS)
    for error in (
        await running.why_lost(Loss(said, direct=False)),
        await running.why_not_started(None, Loss(said), is_last_try=True),
    ):
        assert "key is ${KEY}" in str(error)
    await Blame(Reporting(EXITED, said), SECRETS).guest_ended()
    await Blame(Reporting(EXITED, said), SECRETS).why_lost(Loss(""))
    assert [message.splitlines()[-1] for message in caplog.messages] == ["key is ${KEY}"] * 2


async def test_no_verdict_is_given_before_the_evidence_is_logged(caplog):
    reading = asyncio.Event()

    class SlowAtFirst(Reporting):
        async def logs(self):
            if not reading.is_set():
                reading.set()
                await asyncio.Event().wait()
            return "last words"

    blame = Blame(SlowAtFirst(EXITED), ())
    checking = asyncio.create_task(blame.guest_ended())
    await reading.wait()
    asyncio.get_running_loop().call_soon(checking.cancel)
    await blame.why_lost(Loss(""))
    assert [message.splitlines()[-1] for message in caplog.messages] == ["last words"]


@pytest.mark.parametrize(
    ("log", "shown"),
    [
        ("".join(f"{n}\n" for n in range(100)), "\n".join(map(str, range(70, 100)))),
        ("hunter2-hunter2" + "x" * 7990, "${KEY}" + "x" * 7990),
        ("\x1b" * 9000, "\\x1b" * 2000),
        (EngineError("no log"), ""),
    ],
    ids=["30 lines", "hidden before the cut", "8000 characters", "unreadable"],
)
async def test_the_end_of_a_log(log, shown):
    with hiding(SECRETS):
        assert await last_output(Reporting(log=log)) == shown
