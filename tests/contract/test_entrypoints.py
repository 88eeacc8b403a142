"""Docker's rules for what a container runs."""

import pytest

from dash_sandboxes import ConfigError, StartupError, SyncSandbox
from tests.clusters.helpers import script
from tests.contract.images import recorder

WHAT_RAN = "until [ -e /tmp/ran ]; do sleep 0.05; done; cat /tmp/ran"

# The image has an entrypoint, and a command of four words.
CASES = {
    "neither": ({}, "image-entrypoint 4"),
    "command": ({"command": ["one word"]}, "image-entrypoint 1"),
    "empty command": ({"command": []}, "image-entrypoint 4"),
    "entrypoint": ({"entrypoint": recorder("own")}, "own 0"),
    "both": ({"entrypoint": recorder("own"), "command": ["$HOME", "", "a'b"]}, "own 3"),
    "empty entrypoint": ({"entrypoint": []}, "image-command 0"),
    "blank entrypoint": ({"entrypoint": [""], "command": recorder("own")}, "own 0"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_main_process(compose, case):
    keys, expected = CASES[case]
    with SyncSandbox(compose("entrypoint", **keys)) as box:
        assert box.exec(WHAT_RAN, timeout=60).stdout == f"{expected}\n"


@pytest.mark.parametrize(("name", "keys"), [("plain", {}), ("entrypoint", {"entrypoint": [""]})])
def test_nothing_to_run_is_the_configs_fault(compose, name, keys):
    with pytest.raises(ConfigError, match="has no command"):
        SyncSandbox(compose(name, **keys)).start()


def test_a_bare_image_runs_nothing_of_its_own(bare):
    with SyncSandbox(bare("entrypoint")) as box:
        everything = box.exec("cat /proc/[0-9]*/cmdline; ls /tmp").stdout
    assert "cmdline" in everything
    assert not [sign for sign in ("image-", "sleep\x001d", "ran\n") if sign in everything]


@pytest.mark.parametrize("init", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_program_that_should_only_wait_and_fails_at_once_fails_the_start(compose, tmp_path, init):
    with SyncSandbox(compose(command="sleep 1d", init=init)):  # so that the image is known to run
        pass
    broken = script(tmp_path / "sleep", "exit 3")
    keys = {"command": "/old/sleep infinity", "volumes": [f"{broken}:/old/sleep:ro"], "init": init}
    with pytest.raises(StartupError, match="exited with code 3"):
        SyncSandbox(compose(**keys)).start()
