import errno
import fcntl
import json
import os
import shutil
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dash_sandboxes import ConfigError
from dash_sandboxes.tools import LedgerError, SandboxToolCore, read_ledger, verify_ledger
from dash_sandboxes.tools._ledger import Ledger, seal
from dash_sandboxes.tools._registry import TOOLS
from tests import support
from tests.tools.helpers import digest

FIXTURE = Path(__file__).parent / "ledger-v1.jsonl"
IMAGE = "localhost/never-started"


def open_core(tmp_path, **options):
    return SandboxToolCore(tmp_path / "root", config=IMAGE, **options)


def written(tmp_path, count):
    with open_core(tmp_path) as core:
        for number in range(count):
            core.call("nothing", {"number": number})
    return core.ledger_path, core.ledger_path.read_bytes().splitlines(keepends=True)


def test_a_line_holds_the_call_and_its_hashes(offline):
    args = {"path": "../x", "content": "é"}
    reply = offline.call("fs.write", args)
    offline.ok("core.manifest")

    first, second = offline.lines()
    assert list(first) == list(json.loads(FIXTURE.read_bytes().splitlines()[0]))
    assert (first["format_version"], first["seq"], first["tool"]) == (1, 1, "fs.write")
    assert (first["args"], first["args_complete"]) == (args, True)
    assert first["input_sha256"] == digest({"tool": "fs.write", "args": args})
    assert first["output_sha256"] == digest(reply)
    assert (first["prev_sha256"], second["prev_sha256"]) == ("0" * 64, first["sha256"])
    assert offline.core.ledger_head == second["sha256"]


def test_a_long_argument_is_hashed_but_not_stored(offline):
    args = {"path": "big", "content": "x" * 2**21}
    offline.refused("write_too_large", "fs.write", **args)

    (line,) = offline.lines()
    assert (line["args"], line["args_complete"]) == ({"path": "big"}, False)
    assert line["input_sha256"] == digest({"tool": "fs.write", "args": args})


def test_a_version_1_ledger_verifies_and_continues(tmp_path):
    path = shutil.copy(FIXTURE, tmp_path / "old.jsonl")
    summary = verify_ledger(path)
    assert (summary.intact, summary.lines) == (True, 3)
    assert summary.errors == {"path_escape": 1, "unknown_tool": 1}

    with open_core(tmp_path, ledger_path=path) as core:
        core.call("core.manifest")

    assert [line["seq"] for line in read_ledger(path, head=core.ledger_head)] == [1, 2, 3, 4]


def test_a_later_format_is_refused_by_name(tmp_path):
    path = tmp_path / "new.jsonl"
    path.write_bytes(seal({"format_version": 2, "seq": 1})[0])

    for attempt in (lambda: verify_ledger(path), lambda: open_core(tmp_path, ledger_path=path)):
        with pytest.raises(LedgerError, match=r"(?s)version 2.*Upgrade"):
            attempt()


@given(st.data())
def test_any_changed_byte_is_traced_to_its_line(tmp_path_factory, data):
    content = bytearray(FIXTURE.read_bytes())
    at = data.draw(st.integers(0, len(content) - 1))
    line = content[:at].count(b"\n") + 1
    content[at] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "changed.jsonl"
    path.write_bytes(content)

    summary = verify_ledger(path)

    assert (summary.intact, summary.bad_line, summary.lines) == (False, line, line - 1)


def resealed(line):
    entry = json.loads(line) | {"ok": True}
    del entry["sha256"]
    return seal(entry)[0]


@pytest.mark.parametrize(
    ("edit", "bad_line", "word"),
    [
        (lambda a, b, c, d: [b, c, d], 1, "removed"),
        (lambda a, b, c, d: [a, b, d], 3, "removed"),
        (lambda a, b, c, d: [a, c, b, d], 2, "moved"),
        (lambda a, b, c, d: [a, b, b, c, d], 3, "inserted"),
        (lambda a, b, c, d: [a, resealed(b), c, d], 2, "replaced"),
        (lambda a, b, c, d: [a, b"\n", b, c, d], 2, "changed"),
        (lambda a, b, c, d: [a, b"x" * 2**20, b], 2, "changed"),
        (lambda a, b, c, d: [a, b, c, d.replace(b"false", b"true").strip()], 4, "changed"),
        (lambda a, b, c, d: [a, b, c, d, b"postscript"], 5, "changed"),
    ],
)
def test_verifying_names_the_first_bad_line(tmp_path, edit, bad_line, word):
    path, lines = written(tmp_path, 4)
    path.write_bytes(b"".join(edit(*lines)))

    summary = verify_ledger(path)

    assert (summary.intact, summary.bad_line) == (False, bad_line)
    assert word in summary.problem
    with pytest.raises(LedgerError, match=f"Line {bad_line} "):
        list(read_ledger(path))


def test_only_a_kept_head_shows_a_change_at_the_end(tmp_path):
    path, lines = written(tmp_path, 4)
    heads = [json.loads(line)["sha256"] for line in lines]
    assert verify_ledger(path, head=heads[3]).intact
    assert verify_ledger(path, head=heads[1]).problem == "Line 3 was added after the expected head."

    path.write_bytes(b"".join(lines[:2]))

    assert verify_ledger(path).intact
    assert verify_ledger(path, head=heads[3]).bad_line == 3


def test_the_spelling_of_a_head_is_not_held_against_the_ledger(tmp_path):
    path, (line,) = written(tmp_path, 1)
    head = json.loads(line)["sha256"]

    assert verify_ledger(path, head=head.upper()).intact
    for mistyped in ("", head[:12], head + "\n"):
        for check in (verify_ledger, read_ledger):
            with pytest.raises(ConfigError, match="64 hexadecimal"):
                check(path, head=mistyped)


def test_it_reopens_after_a_cut_at_any_byte(tmp_path):
    path, (first, second) = written(tmp_path, 2)
    torn = Path(f"{path}.torn")
    for start in (b"", first):
        for cut in range(1, len(second) - 1, 7):
            path.write_bytes(start + second[:cut])
            torn.unlink(missing_ok=True)
            summary = verify_ledger(path)
            assert (summary.intact, summary.torn_bytes) == (True, cut)

            with open_core(tmp_path) as core:
                core.call("next")

            assert [line["tool"] for line in read_ledger(path)][bool(start) :] == ["next"]
            assert torn.read_bytes() == second[:cut] + b"\n"


def test_a_line_that_lacks_only_its_newline_is_kept(tmp_path):
    path, lines = written(tmp_path, 2)
    path.write_bytes(b"".join(lines)[:-1])
    assert verify_ledger(path).lines == 2

    written(tmp_path, 1)

    assert len(list(read_ledger(path))) == 3


WRITER = """
import sys
from dash_sandboxes.tools import SandboxToolCore
core = SandboxToolCore(sys.argv[1], config="localhost/never-started")
for number in range(int(sys.argv[2])):
    core.call("nothing", {"padding": "x" * 4000, "more": "y" * 4000})
"""


def test_it_stays_whole_under_threads_processes_and_a_kill(tmp_path):
    argv = [sys.executable, "-c", WRITER, tmp_path / "root"]
    with open_core(tmp_path) as core, subprocess.Popen([*argv, "1000000000"]) as endless:
        try:
            support.wait_until(lambda: core.ledger_path.stat().st_size, interval=0.01)
            with ThreadPoolExecutor(8) as threads:
                list(threads.map(lambda n: core.call("core.manifest", {"n": n}), range(200)))
        finally:
            endless.kill()
    support.run(*argv, 5)

    lines = list(read_ledger(core.ledger_path))
    ours = [line["args"]["n"] for line in lines if line["tool"] == "core.manifest"]
    assert sorted(ours) == list(range(200))
    assert len(lines) > 205


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_waiting_for_another_writer_leaves_the_callers_loop_free(tmp_path, backend):
    async def call_while_locked(core, other):
        async with anyio.create_task_group() as calls:
            fcntl.flock(other, fcntl.LOCK_EX)
            for _ in range(3):  # one waits for the file, and the others for that one
                calls.start_soon(core.call_async, "core.manifest")
            await anyio.wait_all_tasks_blocked()
            with anyio.move_on_after(0.01) as given_up:
                await core.call_async("never made")
            assert given_up.cancelled_caught and core.ledger_path.read_bytes() == b""
            fcntl.flock(other, fcntl.LOCK_UN)

    with open_core(tmp_path) as core, core.ledger_path.open() as other:
        anyio.run(call_while_locked, core, other, backend=backend)
        assert [line["tool"] for line in read_ledger(core.ledger_path)] == ["core.manifest"] * 3


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_cancelled_call_waits_for_the_lock_to_write_its_line(tmp_path, monkeypatch, backend):
    began = threading.Event()

    async def endless(context, args):
        began.set()
        await anyio.sleep_forever()

    async def cancelled_call(core, scope):
        with scope:
            await core.call_async("core.manifest")

    async def cancel_while_locked(core, other):
        async with anyio.create_task_group() as calls:
            calls.start_soon(cancelled_call, core, scope := anyio.CancelScope())
            await anyio.to_thread.run_sync(began.wait)
            fcntl.flock(other, fcntl.LOCK_EX)
            scope.cancel()
            waiting = f":{os.fstat(other.fileno()).st_ino} "
            while Path("/proc/locks").read_text().count(waiting) < 2:
                await anyio.sleep(0.01)
            fcntl.flock(other, fcntl.LOCK_UN)

    monkeypatch.setitem(TOOLS, "core.manifest", replace(TOOLS["core.manifest"], run=endless))
    with open_core(tmp_path) as core, core.ledger_path.open() as other:
        anyio.run(cancel_while_locked, core, other, backend=backend)
        assert [line["error"] for line in read_ledger(core.ledger_path)] == ["cancelled"]


def test_no_call_runs_while_the_ledger_cannot_be_written(tmp_path, monkeypatch):
    write = os.write

    def full_disk(file, data):
        if data.startswith(b'{"format_version"'):
            return write(file, data[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with open_core(tmp_path) as core:
        with monkeypatch.context() as patch:
            patch.setattr(os, "write", full_disk)
            for name in ("made", "never made"):
                with pytest.raises(LedgerError, match="No space left"):
                    core.call(name)
        assert core.ledger_path.read_bytes() == b""
        core.call("later")

    assert [line["tool"] for line in read_ledger(core.ledger_path)] == ["made", "later"]


@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_a_ledger_that_is_deleted_or_cut_in_use_stops_the_core(offline, harm):
    offline.ok("core.manifest")
    harm(offline.core.ledger_path)

    with pytest.raises(LedgerError):
        offline.core.call("core.manifest")


@pytest.mark.parametrize("content", [b"my notes", b"my notes\n", b'{"a": 1}\n'])
def test_a_file_that_is_no_ledger_is_left_alone(tmp_path, content):
    path = tmp_path / "notes"
    path.write_bytes(content)

    with pytest.raises(LedgerError, match="valid entry"):
        open_core(tmp_path, ledger_path=path)
    assert path.read_bytes() == content


def test_a_ledger_that_would_keep_nothing_is_refused_at_once(tmp_path):
    os.mkfifo(tmp_path / "pipe")

    with pytest.raises(LedgerError, match="not a regular file"):
        open_core(tmp_path, ledger_path=tmp_path / "pipe")


def test_the_ledger_must_lie_outside_the_workspace(tmp_path):
    (tmp_path / "link").symlink_to("root")
    for path in ("root/ledger", "link/ledger"):
        with pytest.raises(ConfigError, match="agent can reach"):
            open_core(tmp_path, ledger_path=tmp_path / path)
    assert not (tmp_path / "root").exists()

    with open_core(tmp_path) as core:
        assert core.ledger_path == tmp_path / "root.ledger.jsonl"


def test_verifying_takes_no_more_memory_for_more_lines(tmp_path):
    ledger, peaks = Ledger(tmp_path / "ledger"), []
    for count in (200, 3000):
        for n in range(count):
            ledger.owe({"tool": f"t{count}{n}", "ok": False, "error": f"e{n}", "time": ""})
        ledger.catch_up()
        tracemalloc.start()
        assert verify_ledger(ledger.path).intact
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()

    assert peaks[1] < peaks[0] + 30_000
