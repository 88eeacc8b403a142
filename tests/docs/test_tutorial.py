"""The tutorial's commands, typed by an ordinary user, print what the page shows."""

import os
import re
import shutil
import sys
from pathlib import Path

from tests import support
from tests.docs.pages import python_program, tokens
from tests.networks.conftest import internet  # noqa: F401

PAGE = support.ROOT / "docs/tutorial.md"
DEFAULT_IMAGE = "docker.io/library/python:3.12-bookworm"


def steps():
    """Each command, and a pattern for its output. What `doctor` prints depends on the host."""
    for token in tokens(PAGE):
        if token.info == "console" and "doctor" not in token.content:
            command, *lines = token.content.splitlines()
            parts = [r"(.*\n)*" if line == "..." else re.escape(line) + r" *\n" for line in lines]
            yield command.removeprefix("$ "), "".join(parts)


def test_each_step_prints_what_the_page_shows(internet, unprivileged):  # noqa: F811
    unprivileged.podman("tag", unprivileged.load(support.DEBIAN), DEFAULT_IMAGE)
    folder = unprivileged.mkdtemp()
    shutil.copytree(support.ROOT / "examples", folder / "examples")
    (folder / "fetch.py").write_text(python_program(PAGE))
    env = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    shown = list(steps())
    assert len(shown) == 3
    for command, pattern in shown:
        printed = unprivileged.run("sh", "-c", f"{command} 2>&1", cwd=folder, env=env).stdout
        assert re.match(pattern, printed), f"{command} printed:\n{printed}"
