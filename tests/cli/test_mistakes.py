"""A mistake at the command line shows as a few lines with the remedy."""

import pytest

from tests.cli.helpers import cli

UNWRITABLE = "/proc/none"


@pytest.mark.parametrize(
    ("words", "env", "remedy"),
    [
        ("check .", {}, "Name the file, or the folder that holds it."),
        ("check none.yaml", {}, "Correct the path"),
        ("images list", {"DASH_SANDBOXES_IMAGE_BUDGET": "lots"}, "Write it like 500m"),
        ("images pull localhost/none", {"PATH": "/nonexistent"}, "Install Podman"),
        ("clean", {"XDG_STATE_HOME": UNWRITABLE}, "Set XDG_STATE_HOME"),
        (f"report {UNWRITABLE} --image localhost/none", {}, "a folder that you can write to"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_remedy_comes_in_a_few_lines(words, env, remedy, tmp_path):
    done = cli(*words.split(), env=env, cwd=tmp_path, check=False)
    printed = done.stdout + done.stderr
    assert done.returncode == 1
    assert remedy in printed
    assert len(printed.splitlines()) <= 3
