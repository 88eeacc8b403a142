"""The commands and their flags are a promise."""

import sys

import click
import pytest

from dash_sandboxes._cli import main
from dash_sandboxes._cli.ps import age
from dash_sandboxes._runtime.redact import printable
from tests import support
from tests.cli.helpers import cli

PROMISED = {
    "doctor": ["--provider", "--image", "--json"],
    "ps": ["--json"],
    "shell": ["name", "--new", "--service", "--user"],
    "clean": ["names", "--kept", "--dry-run", "--json"],
    "check": ["files", "--metadata", "--json"],
    "bridge": [
        "config",
        "--user-id",
        "--binding-dir",
        "--provider",
        "--service",
        "--ledger",
        "--budget",
        "--json",
    ],
    "report": ["out_dir", "--image", "--ledger", "--head", "--json"],
}


def parameters(name):
    command = main.get_command(click.Context(main), name)
    return [spelling for parameter in command.params for spelling in parameter.opts]


def test_every_command_and_flag_is_pinned():
    assert {name: parameters(name) for name in main.list_commands(click.Context(main))} == PROMISED


@pytest.mark.parametrize("name", PROMISED)
def test_every_flag_is_documented(name):
    pages = "".join(page.read_text() for page in (support.ROOT / "docs").glob("*.md"))
    assert f"dash-sandboxes {name}" in (support.ROOT / "docs/cli.md").read_text()
    assert [flag for flag in parameters(name) if flag[0] == "-" and flag not in pages] == []


@pytest.mark.parametrize("words", [[], *([name] for name in PROMISED)], ids=str)
def test_help_loads_nothing_heavy(words):
    done = cli(*words, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.stdout.startswith("Usage: dash-sandboxes")
    assert "click" in loaded
    assert not loaded & {"inspect_ai", "pydantic", "rich", "asyncio"}


def test_the_installed_command_gives_its_version():
    done = support.run(f"{sys.prefix}/bin/dash-sandboxes", "--version")
    assert done.stdout.startswith("dash-sandboxes, version 0.")


def test_an_unknown_command_is_a_usage_error():
    done = cli("output", check=False)
    assert done.returncode == 2
    assert "No such command 'output'" in done.stderr


@pytest.mark.parametrize("name", ["ps", "shell"])
def test_a_missing_podman_is_named_without_a_traceback(name):
    done = cli(name, env={"PATH": "/nonexistent"}, check=False)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Podman is not installed")


def test_text_from_elsewhere_cannot_steer_the_terminal():
    assert printable("é\x1b[2J\r\u202e\n", keep="\n") == "é\\x1b[2J\\r\\u202e\n"


def test_ages():
    ages = [age(seconds) for seconds in (-3, 119, 120, 7200, 3 * 86400)]
    assert ages == ["0 s", "119 s", "2 min", "2 h", "3 d"]
