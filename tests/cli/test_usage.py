"""`usage`, on logs that Inspect wrote."""

import io
import json
import math
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from inspect_ai.log import list_eval_logs, read_eval_log, write_eval_log

from dash_sandboxes._cli import main
from dash_sandboxes._inspect import log_files
from dash_sandboxes._inspect import usage as tally
from dash_sandboxes._model.record import ServiceRecord
from tests import support
from tests.cli import logs
from tests.cli.helpers import COMMAND
from tests.cli.logs import MIB, stored

FIXTURES = support.ROOT / "tests/fixtures/usage"
LONG_HOST = ".".join(["x" * 50] * 4)  # Inspect makes an attachment of it
FULL_DB = ServiceRecord(peak_memory_bytes=600 * MIB, limits_met=("disk", "pids"))
SAMPLES = {
    "a-oom": {"record": stored(64 * MIB, ("memory",), [("mirror.example", None, 2)]), "grade": "I"},
    "b-calm": {"record": stored(70 * MIB, (), [("mirror.example", None, 1), (LONG_HOST, 443, 4)])},
    "c-none": {},
    "d-unmeasured": {"record": stored(refused=None)},
    "e-failed": {"fails": [stored(MIB, other=FULL_DB)] * 2},
    "f-retried": {
        "fails": [stored(9000 * MIB, ("memory",), [("first-try.example", 80, 1)])],
        "record": stored(100 * MIB, ("pids",), connections_truncated=True),
        "grade": "P",
        "speed": math.nan,
    },
}


def usage(*words):
    return CliRunner().invoke(main, ["usage", *map(str, words)], catch_exceptions=False)


def usage_json(*words):
    return json.loads(usage(*words, "--json").stdout)


def lines(result):
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


@pytest.fixture(scope="module", params=["eval", "json"])
def log(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    return logs.run(folder, SAMPLES, log_format=request.param, epochs=2, retry_on_error=1)


@pytest.fixture
def with_records(log, tmp_path):
    path = tmp_path / f"many{log.suffix}"
    return lambda records: logs.multiply(read_eval_log(log), path, records)


def test_the_json_is_version_1(log):
    report = json.loads(usage(log, "--json").stdout.replace(str(log), "LOG"))
    report["limits"]["samples"].sort(key=lambda each: (each["id"], each["epoch"]))
    assert report == json.loads((FIXTURES / "usage-v1.json").read_text())


def test_it_shows_limits_scores_memory_and_hosts(log):
    result = usage(log)
    assert (result.exit_code, result.stderr) == (0, "")
    assert {
        "12 samples in 1 log, 10 with a record.",
        "6 samples met a limit (disk 2, memory 2, pids 4):",
        "ctf a-oom 2 memory (default) 64.0 MiB grade=I speed=0.5",
        "ctf e-failed 1 disk+pids (db) 600.0 MiB no score (error, retried)",
        "ctf f-retried 1 pids (default) 100.0 MiB grade=P speed=NaN (retried)",
        "ctf grade 0.250 (4 samples) 1.000 (4 samples)",
        "ctf speed 0.500 (2 samples) 0.500 (4 samples)",
        "Peak memory of 8 samples (the highest is 600.0 MiB):",
        f"64.0 MiB 128.0 MiB 6 {'#' * 30}",
        "128.0 MiB 256.0 MiB 0",
        f"512.0 MiB 1.0 GiB 2 {'#' * 10}",
        "It was not measured in 2 samples.",
        "4 6 lookup mirror.example",
        f"2 8 443 {LONG_HOST}",
        "2 samples had more hosts than a record holds.",
        "The connections of 2 samples could not be seen.",
    } <= set(lines(result))
    assert "first-try.example" not in result.stdout
    assert "ok.example" not in result.stdout


def test_a_log_with_no_records_says_so(tmp_path):
    result = usage(logs.run(tmp_path, {"plain": {}}))
    assert (result.exit_code, lines(result)[0]) == (0, "1 sample in 1 log, 0 with a record.")
    assert lines(result)[1].startswith("There are no sandbox records.")


def test_what_was_not_measured_is_not_called_nothing(with_records):
    assert lines(usage(with_records([stored(refused=None)])))[2:] == [
        "No record shows that a limit was met.",
        "",
        "Peak memory was not measured in any sample.",
        "",
        "The connections of 1 sample could not be seen.",
    ]
    assert lines(usage(with_records([stored(0)])))[-3:] == [
        f"0 B 1.0 MiB 1 {'#' * 30}",
        "",
        "No host was refused.",
    ]


def test_a_record_that_cannot_be_read_is_an_error_and_hides_no_other(with_records):
    good = stored(MIB, ("memory",)) | {"a_new_field": 1}
    path = with_records([good | {"format_version": 2}, good | {"services": 7}, "text", good])
    result = usage(path)
    assert (result.exit_code, lines(result)[2]) == (1, "1 sample met a limit (memory 1):")
    assert "A later release wrote 1 record. Upgrade dash-sandboxes." in result.stderr
    assert usage_json(path)["records"] == {"read": 1, "missing": 0, "later": 1, "damaged": 2}
    assert "no sandbox records" not in usage(with_records([good | {"format_version": 2}])).stdout


@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_hostile_text_stays_text(tmp_path, log_format):
    hostile = "\x1b]0;x\x07[red]:smile:\nNaN\u202e"
    record = stored(MIB, ("memory",), [(hostile, 80, 1)])
    samples = {hostile: {"record": record, "grade": hostile + "\ud800" + "y" * 100_000}}
    path = logs.run(tmp_path, samples, log_format=log_format)
    shown = usage(path).stdout
    assert shown.count(r"\x1b]0;x\x07[red]:smile:\nNaN\u202e") == 3
    assert shown.replace("\n", "").isprintable()
    assert len(shown) < 3000
    assert usage_json(path)["limits"]["samples"][0]["id"] == hostile


def test_long_lists_are_cut_and_the_totals_are_not(with_records, monkeypatch):
    monkeypatch.setattr(tally, "_MOST_HOSTS", 35)
    hosts = [[("common.example", 443, 1), (f"{n}.example", 80, 2)] for n in range(40)]
    path = with_records([stored(MIB, ("disk",), each) for each in hosts])
    assert {
        "40 samples met a limit (disk 40):",
        "... and 10 more. Raise --rows to list them.",
        "40 40 443 common.example",
        "... and 5 more. Raise --rows to list them.",
        "Further hosts had 12 attempts in all.",
    } <= set(lines(usage(path)))
    assert "more" not in usage(path, "--rows", 41).stdout
    limits = usage_json(path, "--rows", 2)["limits"]
    assert (limits["count"], len(limits["samples"])) == (40, 2)


def test_a_folder_counts_each_task_once_and_goes_on_past_a_bad_file(log, tmp_path):
    folder = tmp_path / "my logs %20 [1]"
    (folder / "deeper").mkdir(parents=True)
    first = shutil.copy(log, folder)
    retry = read_eval_log(log)
    retry.eval.created = "2999-01-01T00:00:00+00:00"
    write_eval_log(retry, folder / "deeper/retry.eval")
    os.utime(folder / "deeper/retry.eval", (20, 20))
    retry.eval.task_id = "a-shard"
    write_eval_log(retry, folder / "deeper/retry.shards/0/shard.eval")
    os.utime(folder / "deeper/retry.shards/0/shard.eval", (10, 10))
    retry.eval.task_id = "another"
    write_eval_log(retry, folder / "another.eval")
    (folder / "bad.eval").write_text("no log")
    (folder / "logs.json").write_text("{}")
    result = usage(folder)
    assert (result.exit_code, lines(result)[0]) == (1, "24 samples in 2 logs, 20 with a record.")
    assert f"{first} is left out, since {folder}/deeper/retry.eval replaces it." in lines(result)
    assert result.stderr == f"Error: {folder}/bad.eval is not an Inspect log, or is cut short.\n"


def test_models_and_arguments_are_not_averaged_together(log, tmp_path):
    for name, model, arguments, grade in (
        ("a", "one", {}, "1"),
        ("b", "two", {}, "no"),
        ("c", "two", {"hard": True}, "0.5"),
    ):
        copy = read_eval_log(log)
        copy.eval.task_id, copy.eval.model, copy.eval.task_args_passed = name, model, arguments
        copy.samples = [each for each in copy.samples if each.id == "a-oom"]
        for sample in copy.samples:
            sample.scores["grade"].value = grade
        write_eval_log(copy, tmp_path / f"{name}.eval")
    assert {
        "ctf() on one grade 1.000 (2 samples) -",
        "ctf() on two grade 0.000 (2 samples) -",
        "ctf(hard=True) on two grade 0.500 (2 samples) -",
    } <= set(lines(usage(tmp_path)))


def test_a_retry_that_has_just_begun_points_to_the_earlier_log(log, tmp_path):
    shutil.copy(log, tmp_path)
    retry = read_eval_log(log)
    retry.eval.created, retry.status, retry.samples = "2999-01-01T00:00:00+00:00", "started", []
    write_eval_log(retry, tmp_path / "retry.eval")
    assert lines(usage(tmp_path))[-1].endswith("To see an earlier log's records, name that log.")


def test_a_sample_that_was_logged_again_counts_once(tmp_path):
    path = logs.run(tmp_path, {"again": {"record": stored(MIB)}})
    name = "samples/again_epoch_1.json"
    with zipfile.ZipFile(path, "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr(name, archive.read(name).replace(b"1048576", b"5"))
    assert read_eval_log(path).samples[0].id == "again"
    report = usage_json(path)
    assert (report["samples"], report["peak_memory"]["highest_bytes"]) == (1, 5)


def test_a_log_that_is_cut_short_gives_what_it_has(log, tmp_path):
    whole, path = log.read_bytes(), tmp_path / log.name
    path.write_bytes(whole[: len(whole) // 2])
    result = usage(path)
    assert result.exit_code == 1
    assert "cut short" in result.stderr
    assert (0 < usage_json(path)["samples"] < 12) == (log.suffix == ".json")


@pytest.mark.parametrize("content", [b"", b"PK", b"\xff\0", b"[]", b'{"version": 2}', b"[" * 9999])
def test_a_file_that_is_no_log(tmp_path, content):
    (tmp_path / "x").write_bytes(content)
    result = usage(tmp_path / "x")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "x is not an Inspect log" in result.stderr


def test_a_later_format_of_log_is_not_taken_for_one_with_no_records(tmp_path):
    spec = {"task": "t", "task_id": "i", "created": ""}
    (tmp_path / "x").write_text(json.dumps({"version": 3, "status": "success", "eval": spec}))
    assert "upgrade dash-sandboxes" in usage(tmp_path / "x").stderr


def test_a_missing_path_and_an_empty_folder(tmp_path):
    for path, message in ((tmp_path / "typo", "no log or folder at"), (tmp_path, "no eval logs")):
        result = usage(path, "--json")
        assert (result.exit_code, result.stdout) == (1, "")
        assert message in result.stderr


LEAVES = st.floats() | st.integers() | st.text('"\\ NaN') | st.sampled_from(["NaN", "-Infinity"])


@pytest.mark.fuzz
@given(st.lists(st.lists(LEAVES)), st.integers(1, 30))
def test_nan_is_quoted_wherever_a_read_ends(samples, chunk):
    text = json.dumps({"samples": samples})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_files, "_CHUNK_BYTES", chunk)
        strict = log_files._StrictJson(io.BytesIO(text.encode()))
        read = b"".join(iter(lambda: strict.read(1), b""))
    assert json.loads(read, parse_constant=pytest.fail) == json.loads(text, parse_constant=str)


STALLING = """
import asyncio
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.log import transcript
from inspect_ai.solver import solver
from tests.cli.logs import EVENT_SOURCE, stored

@solver
def stall():
    async def solve(state, generate):
        transcript().info(stored(5, ("memory",)), source=EVENT_SOURCE)
        await asyncio.sleep(600 * (state.sample_id == 3))
        return state
    return solve

@task
def stalling():
    return Task(dataset=[Sample(input="x") for _ in range(3)], solver=stall())
"""


@pytest.mark.slow
@pytest.mark.parametrize("log_format", ["eval", "json"])
def test_a_run_that_is_still_going_and_then_killed(tmp_path, log_format):
    (tmp_path / "task.py").write_text(STALLING)
    options = ["--log-format", log_format, "--log-buffer", 1]
    argv = support.eval_command("task.py", *options, log_dir=tmp_path / "logs")
    env = os.environ | {"PYTHONPATH": str(support.ROOT)}
    with subprocess.Popen(argv, cwd=tmp_path, env=env) as running:
        try:
            support.wait_until(lambda: list_eval_logs(str(tmp_path / "logs")))
            support.wait_until(lambda: "2 samples in" in usage(tmp_path / "logs").stdout)
        finally:
            running.kill()
    result = usage(tmp_path / "logs")
    assert result.exit_code == 0
    assert "is of a run that is still going or was killed" in lines(result)[1]
    assert "2 samples met a limit (memory 2):" in lines(result)


# A child's peak starts at its parent's size, so it needs a small parent.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@pytest.mark.slow
def test_memory_is_flat(with_records):
    peaks = {}
    for count in (1_000, 10_000):
        hosts = ([(f"{n % 500}.example", 443, 1)] for n in range(count))
        path = with_records([stored(MIB, ("memory",), each) for each in hosts])
        said = support.run(sys.executable, "-c", MEASURE, *COMMAND, "usage", path).stdout
        assert f"{count:,} samples met a limit" in said
        peaks[count] = int(said.split()[-1]) / 1024
        print(
            f"{count} in {path.stat().st_size / MIB:.0f} MiB{path.suffix}: {peaks[count]:.1f} MiB"
        )
    # An archive's index is held whole, at under 1 KiB a sample.
    assert peaks[10_000] - peaks[1_000] < (9 if path.suffix == ".eval" else 3)
