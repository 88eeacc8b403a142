"""What `ps`, `shell` and `clean` decide, whatever the engine. These engines only keep a list."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from click.testing import CliRunner

from dash_sandboxes import EngineError
from dash_sandboxes._cli import main
from dash_sandboxes._core import cleanup
from dash_sandboxes._engines import ENGINES
from dash_sandboxes._model.inventory import HANDED_OVER, ListedSandbox, Resource
from dash_sandboxes._runtime.reaper import run_id, tickets
from tests.reliability.test_owner import changed

ALIVE, DEAD, UNKNOWN = run_id(), changed(run_id(), started="1"), changed(run_id(), host="0" * 12)
KEPT = {"keep": "true"}
GIVEN = KEPT | {HANDED_OVER: "true"}


class FakeInventory:
    def __init__(self, provider):
        self.provider = provider
        self.listed = {}
        self.is_used_here = True
        self.error = None
        self.stuck = set()

    def add(self, name, run=DEAD, *, job=None, minutes=0, state="running", **labels):
        labels |= {"run": run, "service": "default", "default": "true"}
        shared = {"labels": labels, "created": datetime.now(UTC) - timedelta(minutes=minutes)}
        parts = [Resource(kind="container", name=f"{name}-default", state=state, **shared)]
        parts += [Resource(kind="job", name=name, id=job, **shared)] if job else []
        self.listed[name] = ListedSandbox(self.provider, name, tuple(parts))

    def may_have_sandboxes(self):
        return self.is_used_here

    async def sandboxes(self):
        if self.error:
            raise self.error
        return list(self.listed.values())

    async def remove(self, sandboxes):
        names = {each.name for each in sandboxes}
        for name in names - self.stuck:
            del self.listed[name]
        if left := names & self.stuck:
            raise EngineError(f"Could not remove {', '.join(left)}.")

    def shell(self, sandbox, container, user, *, terminal):
        return ["sh", "-c", 'echo "$@" >entered; exit 7', "sh", self.provider, container.name]


@pytest.fixture
def engines(monkeypatch, tmp_path):
    fakes = {provider: FakeInventory(provider) for provider in ENGINES}
    monkeypatch.setattr(cleanup, "inventory_of", fakes.get)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return fakes["podman"], fakes["apptainer"], fakes["slurm"]


def run(*words):
    return CliRunner().invoke(main, words, catch_exceptions=False)


def names(result):
    return [each["name"] for each in json.loads(result.stdout)["sandboxes"]]


@pytest.mark.parametrize(
    ("owner", "labels", "removed_by"),
    [
        (DEAD, {}, ["clean", "clean --kept", "by hand"]),
        (DEAD, KEPT, ["clean --kept", "by hand"]),
        (ALIVE, GIVEN, ["clean --kept", "by hand"]),
        (UNKNOWN, GIVEN, ["clean --kept", "by hand"]),
        (ALIVE, {}, []),
        (ALIVE, KEPT, []),
        (UNKNOWN, {}, []),
        (UNKNOWN, KEPT, []),
        ("", {}, []),
    ],
    ids=range(9),
)
async def test_what_goes_without_being_named(engines, owner, labels, removed_by):
    _, apptainer, _ = engines
    removers = []
    for way in ("clean", "clean --kept", "clean --kept --dry-run", "by hand", "clean box"):
        apptainer.add("box", owner, **labels)
        if way == "by hand":
            await cleanup.clean_up_by_hand("apptainer", None)
        else:
            assert run(*way.split()).exit_code == 0
        removers += [] if apptainer.listed else [way]
    assert removers == [*removed_by, "clean box"]


def test_clean_says_why_it_left_what_no_live_run_explains(engines):
    podman, _, slurm = engines
    podman.add("busy", ALIVE)
    podman.add("kept", **KEPT)
    slurm.add("elsewhere", UNKNOWN)
    nothing, kept, elsewhere = run("clean").stdout.splitlines()
    assert nothing == "There is nothing to remove."
    assert kept == "Left kept: it was kept; --kept removes it"
    assert elsewhere.startswith("Left elsewhere: its owner ran on another host")


async def test_by_hand_acts_on_one_engine_and_an_unknown_name_is_an_error(engines):
    podman, _, slurm = engines
    podman.add("other")
    slurm.add("box", ALIVE, job="12")
    for name in ("other", ""):
        with pytest.raises(EngineError, match=f"There is no sandbox named '{name}'"):
            await cleanup.clean_up_by_hand("slurm", name)
    assert await cleanup.clean_up_by_hand("slurm", "12") == ["Removed box"]
    assert await cleanup.clean_up_by_hand("slurm", None) == ["No slurm sandboxes to remove."]
    assert list(podman.listed) == ["other"]
    slurm.error = EngineError("squeue is down")
    with pytest.raises(EngineError, match="squeue is down"):
        await cleanup.clean_up_by_hand("slurm", None)


def test_ps_lists_the_oldest_first_and_names_only_the_other_providers(engines):
    podman, apptainer, _ = engines
    podman.add("new")
    assert "PROVIDER" not in run("ps").stdout
    apptainer.add("old", minutes=5)
    listed = json.loads(run("ps", "--json").stdout)["sandboxes"]
    assert [each.get("provider", "unnamed") for each in listed] == ["apptainer", "unnamed"]
    ends = [(line.split()[0], line.split()[-1]) for line in run("ps").stdout.splitlines()]
    assert ends == [("NAME", "PROVIDER"), ("old", "apptainer"), ("new", "podman")]


def test_a_job_stands_for_what_it_runs_unless_that_engine_alone_is_asked(engines, tmp_path):
    _, apptainer, slurm = engines
    apptainer.add("box", ALIVE, minutes=1)
    slurm.add("box", ALIVE, job="12")
    assert names(run("ps", "--json")) == ["box"]
    for words, provider in ((["box"], "slurm"), (["--provider=apptainer", "box"], "apptainer")):
        assert run("shell", *words).exit_code == 7
        assert (tmp_path / "entered").read_text() == f"{provider} box-default\n"
    assert run("clean", "box", "12").stdout == "Removed box\n"
    assert (list(slurm.listed), list(apptainer.listed)) == ([], ["box"])


def test_an_engine_that_is_not_used_here_is_asked_only_by_name(engines):
    podman, apptainer, slurm = engines
    for engine in engines:
        engine.add(f"in-{engine.provider}")
    slurm.is_used_here = False
    assert sorted(names(run("ps", "--json"))) == ["in-apptainer", "in-podman"]
    asked = ["--provider=slurm", "--provider=podman", "--provider=slurm", "--json"]
    assert names(run("ps", *asked)) == names(run("clean", *asked)) == ["in-podman", "in-slurm"]
    assert (podman.listed, list(apptainer.listed)) == ({}, ["in-apptainer"])


@pytest.mark.parametrize("narrowed", [["--provider=podman"], ["box"], ["--dry-run"]], ids=str)
def test_only_a_full_clean_carries_out_tickets(engines, tmp_path, narrowed):
    engines[0].add("box")
    (tmp_path / "made").touch()
    tickets.write(tickets.folder_of(DEAD) / "1.json", tickets.encode("path", {"path": "made"}))
    assert (run("clean", *narrowed).exit_code, (tmp_path / "made").exists()) == (0, True)
    assert json.loads(run("clean", "--json").stdout)["runs"] == [DEAD]
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("error", [EngineError("it is down"), OSError("it is down")], ids=repr)
def test_a_broken_engine_is_reported_and_hides_no_other(engines, error):
    podman, apptainer, _ = engines
    podman.error = error
    apptainer.add("box")
    results = [run("ps", "--json"), run("shell"), run("shell", "typo"), run("clean", "--json")]
    assert [result.exit_code for result in results] == [1, 7, 1, 1]
    assert names(results[0]) == names(results[3]) == ["box"]
    assert apptainer.listed == {}
    results += [run("ps"), run("shell")]
    for result in results:
        assert "it is down" in result.stderr
        assert "There " not in result.output


def test_a_removal_that_fails_stops_no_other(engines):
    podman, apptainer, _ = engines
    for engine, name in ((apptainer, "stuck"), (apptainer, "loose"), (podman, "other")):
        engine.add(name)
    apptainer.stuck = {"stuck"}
    result = run("clean", "--json")
    assert (result.exit_code, names(result)) == (1, ["loose", "other"])
    assert json.loads(result.stdout)["errors"] == ["Could not remove stuck."]


def test_shell_guesses_only_when_one_sandbox_is_running(engines):
    podman, apptainer, _ = engines
    podman.add("ended", state="exited")
    assert "ended-default is not running: it is exited" in run("shell", "ended").stderr
    podman.add("first")
    assert run("shell").exit_code == 7
    apptainer.add("second")
    result = run("shell")
    assert (result.exit_code, result.stderr.splitlines()[-2:]) == (2, ["first", "second"])


@pytest.fixture
def samples(engines):
    podman, apptainer, _ = engines
    podman.add("ctf-i12", task="ctf", sample="web_1", epoch="1")
    podman.add("ctf-i123", task="ctf", sample="7", epoch="1", minutes=1)
    apptainer.add("ctf-i99", task="\x1b[2J", sample="7", epoch="2", state="exited")
    apptainer.add("swe-i55", task="swe", sample="ctf-i12", epoch="1")
    apptainer.add("swe-i66", task="swe", sample="ctf-i9", epoch="1")


@pytest.mark.parametrize(
    ("word", "entered"),
    [("web,1", "ctf-i12"), ("swe-i5", "swe-i55"), ("ctf-i12", "ctf-i12"), ("ctf-i9", "swe-i66")],
)
def test_shell_takes_a_name_then_a_sample_then_a_prefix(samples, tmp_path, word, entered):
    result = run("shell", word)
    assert result.exit_code == 7
    assert (tmp_path / "entered").read_text().split()[1] == f"{entered}-default"
    assert result.stderr.startswith(f"Entering {entered}  (task") == (word != entered)


def test_shell_lists_what_an_id_or_a_prefix_may_mean(samples, tmp_path):
    result = run("shell", "7")
    assert (result.exit_code, result.stderr.splitlines()[-3:]) == (
        2,
        [
            "Error: '7' fits 2 sandboxes. Name one:",
            "ctf-i123  (task ctf, sample 7, epoch 1)",
            r"ctf-i99  (task \x1b[2J, sample 7, epoch 2, not running)",
        ],
    )
    assert "'ctf' fits 3 sandboxes" in run("shell", "ctf").stderr
    assert not (tmp_path / "entered").exists()


@pytest.mark.parametrize("word", ["web_1", "ctf-i1", "swe-i5"])
async def test_nothing_is_removed_by_a_sample_or_a_prefix(samples, word):
    assert "There is no sandbox named" in run("clean", word).stderr
    for provider in ("podman", "apptainer"):
        with pytest.raises(EngineError, match="There is no sandbox named"):
            await cleanup.clean_up_by_hand(provider, word)
    assert len(names(run("ps", "--json"))) == 5
