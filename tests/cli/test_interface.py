"""The commands and their flags are a promise."""

import sys

import click
import pytest

from dash_sandboxes._cli import main
from dash_sandboxes._cli.ps import age
from tests import support
from tests.cli.helpers import COMMAND, cli, with_broken_stdout

TARGETS = ["targets", "--task", "-T"]
PROMISED = {
    "doctor": ["--provider", "--image", "--json"],
    "ps": ["--provider", "--json"],
    "shell": ["name", "--new", "--metadata", "--keep-failed", "--service", "--user", "--provider"],
    "clean": ["names", "--kept", "--dry-run", "--provider", "--json"],
    "check": ["files", "--metadata", "--provider", "--json"],
    "images": [],
    "images list": [*TARGETS, "--provider", "--json"],
    "images pull": [*TARGETS, "--provider", "--json"],
    "images export": [*TARGETS, "-o", "--output", "--provider", "--json"],
    "images import": ["file", "--provider", "--json"],
    "images prune": ["--dry-run", "--imported", "--provider", "--json"],
    "usage": ["log", "--rows", "--json"],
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
    "mcp": ["root", "--config", "--provider", "--policy", "--ledger"],
    "report": ["out_dir", "--image", "--ledger", "--head", "--json"],
}


def commands(group=main, prefix=""):
    for name in group.list_commands(click.Context(group)):
        command = group.get_command(click.Context(group), name)
        yield prefix + name, [word for parameter in command.params for word in parameter.opts]
        if isinstance(command, click.Group):
            yield from commands(command, f"{name} ")


def test_every_command_and_flag_is_pinned():
    assert dict(commands()) == PROMISED


@pytest.mark.parametrize("name", PROMISED)
def test_every_flag_is_documented(name):
    pages = "".join(page.read_text() for page in (support.ROOT / "docs").rglob("*.md"))
    assert f"dash-sandboxes {name}" in (support.ROOT / "docs/reference/cli.md").read_text()
    assert [flag for flag in PROMISED[name] if flag[0] == "-" and flag not in pages] == []


@pytest.mark.parametrize("words", [[], *map(str.split, PROMISED)], ids=str)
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


@pytest.mark.parametrize("name", ["ps", "shell", "clean"])
def test_a_missing_podman_that_was_asked_for_is_named_without_a_traceback(name):
    done = cli(name, "--provider=podman", env={"PATH": "/nonexistent"}, check=False)
    assert (done.returncode, done.stderr[:7]) == (1, "Error: ")
    assert "Podman is not installed" in done.stderr


def test_a_host_with_no_engine_has_no_sandboxes(tmp_path):
    env = {"PATH": "/nonexistent", "XDG_STATE_HOME": tmp_path}
    assert cli("ps", env=env).stdout == "There are no sandboxes.\n"
    assert cli("clean", env=env).stdout == "There is nothing to remove.\n"
    assert cli("shell", env=env, check=False).stderr.startswith("Error: No sandbox is running.")


@pytest.mark.parametrize("words", ["--help", "ps", "ps --json", "clean", "doctor", "check /none"])
def test_a_stdout_that_takes_nothing_gives_no_traceback(tmp_path, words):
    env = {"PATH": "/nonexistent", "XDG_STATE_HOME": tmp_path}
    assert with_broken_stdout(*words.split(), env=env) == (1, "")
    for redirection in (">&-", ">/dev/full"):
        argv = ["/bin/sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *words.split()]
        assert "Traceback" not in support.run(*argv, env=env, check=False).stderr


def test_ages():
    ages = [age(seconds) for seconds in (-3, 119, 120, 7200, 3 * 86400)]
    assert ages == ["0 s", "119 s", "2 min", "2 h", "3 d"]
