"""`ps`, `clean` and `shell`, on the sandboxes of real processes."""

import asyncio
import json
import os
import pty
import re
import subprocess
from datetime import UTC, datetime

import pytest

from dash_sandboxes import PodmanSandboxEnvironment
from tests import support
from tests.cli.helpers import COMMAND, cli, cli_json, with_broken_stdout
from tests.reliability.projects import STACK, abandon, parts_of, project
from tests.support.owners import Owner
from tests.support.provider import one_sample

FIXTURES = support.ROOT / "tests/fixtures/reliability"


@pytest.fixture(scope="module")
def live(busybox_image):
    with project("live", STACK) as owner:
        yield owner


@pytest.fixture(autouse=True)
def own_ledgers(live, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def names(report):
    return [sandbox["name"] for sandbox in report["sandboxes"]]


def test_ps_json_is_version_1(live):
    report = cli_json("ps")
    (sandbox,) = report["sandboxes"] = [s for s in report["sandboxes"] if s["name"] == "live"]
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(sandbox["created"])).seconds < 600
    assert sandbox["owner_pid"] == live.pid
    sandbox |= {"created": "2026-01-02T03:04:05+00:00", "owner_pid": 4242}
    assert report == json.loads((FIXTURES / "ps-v1.json").read_text())


def test_ps_prints_a_line_for_each_sandbox(live):
    heading, *lines = (line.split() for line in cli("ps").stdout.splitlines())
    (line,) = (line for line in lines if line[0] == "live")
    assert heading == ["NAME", "TASK", "SAMPLE", "EPOCH", "RUNNING", "AGE", "OWNER"]
    assert line[:5] == ["live", "ctf", "[red]web", "2", "2/2"]
    assert line[7:] == ["alive", "(pid", f"{live.pid})"]


def test_clean_removes_orphans_and_nothing_else():
    with project("kept", keep="later") as keeper, project("orphan", STACK) as owner:
        abandon(owner)
        keeper.kill_group()
        keeper.wait_for_reaper()
        before, orphaned = support.leftovers(), parts_of("orphan")
        states = {s["name"]: (s["owner"], s["kept"]) for s in cli_json("ps")["sandboxes"]}
        assert (states["orphan"], states["kept"]) == (("dead", False), ("dead", True))

        report = cli_json("clean", "--dry-run")
        assert list(report) == ["format_version", "dry_run", "sandboxes", "runs", "errors"]
        assert (report["format_version"], report["dry_run"]) == (1, True)
        assert (names(report), report["runs"]) == (["orphan"], [owner.run_id])
        assert "Would remove orphan" in cli("clean", "--dry-run").stdout
        assert support.leftovers() == before

        said = cli("clean").stdout
        assert "Removed orphan" in said
        assert "Left kept: it was kept" in said
        assert len(orphaned) == 4
        assert support.leftovers() == before - orphaned

        assert names(cli_json("clean", "--kept")) == ["kept"]
        assert (parts_of("kept"), len(parts_of("live"))) == (set(), 4)
        assert cli("clean").stdout == "There is nothing to remove.\n"


def test_clean_finds_orphans_by_label_when_their_ledger_is_elsewhere(tmp_path):
    with project("lost", env={"XDG_STATE_HOME": tmp_path / "elsewhere"}) as owner:
        abandon(owner)
        report = cli_json("clean")
        assert (names(report), report["runs"], parts_of("lost")) == (["lost"], [], set())


def test_clean_by_name_removes_all_of_them_or_none():
    with project("named"):
        done = cli("clean", "named", "typo", check=False)
        assert done.returncode == 1
        assert "There is no sandbox named 'typo'" in done.stderr
        assert parts_of("named")
        assert cli("clean", "named-default").stdout == "Removed named\n"
        assert not parts_of("named")


@pytest.mark.parametrize("podman", ["#!/bin/sh\nexit 125", "not a program"])
def test_clean_goes_on_where_podman_is_broken(tmp_path, podman):
    """As on a cluster that has Podman, for an account that can use only Apptainer."""
    (tmp_path / "podman").write_text(podman)
    (tmp_path / "podman").chmod(0o755)
    with Owner("reaper.remove_path('left'); Path('left').mkdir()", cwd=tmp_path) as owner:
        abandon(owner)
    done = cli("clean", "--json", env={"PATH": tmp_path}, check=False)
    report = json.loads(done.stdout)
    assert (done.returncode, report["runs"], len(report["errors"])) == (1, [owner.run_id], 1)
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "left").exists()


@pytest.mark.parametrize(
    ("arguments", "printed"),
    [
        ([], "first root /var"),
        (["live", "--service", "other", "--user", "agent"], "second agent /var"),
        (["live-other"], "second root /var"),
        (["[red]web", "--service", "other"], "second root /var"),
    ],
)
def test_shell_enters_the_right_container(arguments, printed):
    script = "echo $(hostname) $(id -un) $PWD; exit 7"
    done = cli("shell", *arguments, input=script, check=False)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (7, printed)


def terminal_type(argv):
    """What a person who runs this at a terminal finds in TERM."""
    ours, theirs = pty.openpty()
    with (
        subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs) as shell,
        os.fdopen(ours, "r+b", 0) as screen,
    ):
        os.close(theirs)
        seen = screen.read(1000)  # the shell has started
        screen.write(b'test -t 0 && echo "TERM is <$(env | sed -n s/^TERM=//p)>"\n')
        while not (found := re.search(rb"TERM is <([^$>]*)>", seen)):
            seen += screen.read(1000)
        screen.write(b"exit 42\n")
        assert shell.wait(60) == 42
    return found[1].decode()


@pytest.mark.parametrize(("environment", "term"), [({}, "xterm"), ({"TERM": "vt220"}, "vt220")])
def test_shell_gives_a_terminal_the_services_term_or_else_dockers(environment, term):
    service = {"image": support.BUSYBOX, "command": "sleep 600", "network_mode": "none"}
    with project("term", {"services": {"default": service | {"environment": environment}}}):
        assert terminal_type([*COMMAND, "shell", "term"]) == term


def test_a_script_gets_no_term():
    assert cli("shell", "live", input="echo ${TERM-none}").stdout.splitlines()[-1] == "none"


def test_the_command_of_a_connection_gives_a_terminal_a_term():
    with one_sample(PodmanSandboxEnvironment, support.BUSYBOX) as services:
        connection = asyncio.run(services["default"].connection())
        assert terminal_type(["sh", "-c", connection.command]) == "xterm"


def test_a_table_for_a_reader_that_has_left_gives_no_traceback():
    assert with_broken_stdout("ps") == (1, "")


def test_shell_with_stdin_closed():
    support.run("sh", "-c", 'exec "$@" <&-', "sh", *COMMAND, "shell", "live")


def test_shell_in_a_new_sandbox_removes_it(no_leftovers):
    assert cli("shell", "--new", support.BUSYBOX, input="pwd").stdout.endswith("/workspace\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["typo"], "There is no sandbox named 'typo'"),
        (["live", "--service", "db"], "It has: default, other."),
        (["live", "--new", "busybox"], "not both"),
        (["--new", "busybox", "--provider=podman", "--provider=slurm"], "one --provider"),
    ],
)
def test_shell_says_what_is_wrong(arguments, message):
    done = cli("shell", *arguments, check=False)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
