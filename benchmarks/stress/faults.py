"""Signals to real evals, and the table of faults."""

import signal
import time

from benchmarks.stress.measure import Finding, run_pytest
from tests import support
from tests.reliability.evals import WaitingEval

DEADLINE = 10
# The fault table times the other two in mid-call, and `make test-all` tries every pair.
SIGNALS = {"build": ("SIGKILL", "SIGINT"), "start": ("SIGKILL", "SIGINT"), "call": ("SIGTERM",)}
CONFORMANCE = "Inspect's conformance suite, as root"

# The fault, our test of it, and what inspect-podman and Inspect's Docker provider did. Their
# columns were measured once; docs/reliability.md says on what.
FAULTS = [
    (
        "`timeout=1` on a command with children",
        "test_timeout_with_children",
        "9.0 s; ran three times; every child survives",
        "3.1 s; only a `setsid` child survives",
    ),
    ("A call is cancelled", "test_cancelled_call", "The command runs on", "The command runs on"),
    (
        "A background child holds stdout",
        "test_background_child_holds_stdout",
        "Returns in 0.2 s",
        "Returns in 2.2 s",
    ),
    ("50 MB on stdout", "test_50_mb_on_stdout", "Last 10 MiB kept", "Last 10 MiB kept"),
    (
        "Missing command or `cwd`",
        "test_missing_command_or_cwd",
        "127; message on stderr",
        "126; the runtime's error on stdout",
    ),
    ("`read_file` of a FIFO", "test_read_file_of_a_fifo", "Hangs the event loop", "`OSError` 22"),
    (
        "`write_file` on a full disk",
        "test_write_file_on_a_full_disk",
        "`RuntimeError`; old contents lost",
        "`RuntimeError`; old contents lost",
    ),
    (
        "The container has died",
        "test_dead_container",
        "Exit code 255, no exception",
        "`SandboxUnavailableError`",
    ),
    ("After `rm /bin/sh`", "test_no_shell", "`write_file` fails", "Both file calls fail"),
    ("The eval gets SIGINT", "test_signal[SIGINT]", "No container left", "No container left"),
    ("The eval gets SIGKILL", "test_signal[SIGKILL]", "4 of 4 left running", "4 of 4 left running"),
]


def signals(scale):
    findings = []
    for moment, names in SIGNALS.items():
        chosen = names if scale >= 1 else names[:1]
        times = {name: _time_to_vanish(moment, signal.Signals[name]) for name in chosen}
        measured = ", ".join(f"{took:.1f} s after {name}" for name, took in times.items())
        what = f"Time until nothing is left, mid-{moment}"
        findings.append(Finding(what, measured, max(times.values()) <= DEADLINE))
    return findings


def _time_to_vanish(moment, number):
    with WaitingEval(moment) as run:
        started = time.monotonic()
        run.signal(number)
        support.wait_until(lambda: not run.remains(), 120, 0.1)
        return time.monotonic() - started


def fault_table():
    """The table's rows, and whether all of our tests passed."""
    conforms, checks = run_pytest("tests/provider/test_conformance.py", "-k", "[root]")
    passes = sum(len(check) == 0 for check in checks)
    survives, cases = run_pytest("tests/reliability/test_fault_table.py")
    ours = {
        case.get("name"): outcome.get("value")
        for case in cases
        for outcome in case.iter("property")
        if case.find("error") is None
    }
    rows = [
        ["Fault", "dash-sandboxes", "inspect-podman", "Inspect's Docker provider"],
        [CONFORMANCE, f"{passes} of {len(checks)}", "43 of 50", "47 of 50"],
        *([fault, ours.get(test, "**Failed**"), *peers] for fault, test, *peers in FAULTS),
    ]
    return rows, conforms and survives
