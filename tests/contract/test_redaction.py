"""A service may print its own variables. Their values reach none of our errors or logs."""

import logging

import pytest

from dash_sandboxes import SandboxLostError, StartupError, SyncSandbox
from tests import support

TOKEN = "hunter2-0123456789"
LINES = ("first-line-of-a-key", "second-line-of-a-key")
VARIABLES = {"TOKEN": TOKEN, "KEY": "\n".join(LINES)}
TELL = 'echo "token: $TOKEN"; echo "$KEY" >&2; printf "\\033[2J"'


@pytest.fixture(autouse=True)
def all_is_logged(caplog):
    caplog.set_level(logging.DEBUG, "dash_sandboxes")


def assert_hidden(text):
    assert "token: ${TOKEN}" in text
    assert [each for each in (TOKEN, *LINES, "\x1b") if each in text] == []


def test_in_a_start_that_fails(compose, caplog):
    config = compose(command=["sh", "-c", f"{TELL}; exit 3"], environment=VARIABLES)
    with pytest.raises(StartupError, match="exited with code 3") as caught:
        SyncSandbox(config).start()
    assert caught.value.service == "default"
    assert_hidden(f"{caught.value} {caplog.text}")


def test_in_the_evidence_of_a_container_that_dies(compose, caplog):
    script = f"{TELL}; until [ -e /tmp/stop ]; do sleep 0.05; done; exit 3"
    with SyncSandbox(compose(command=["sh", "-c", script], environment=VARIABLES)) as box:
        assert box.exec("echo $TOKEN").stdout == f"{TOKEN}\n"  # a result is the caller's own
        with pytest.raises(SandboxLostError) as caught:
            box.exec("touch /tmp/stop; sleep 600")
        support.wait_until(lambda: "token: " in caplog.text)
    assert_hidden(f"{caught.value} {caplog.text}")
