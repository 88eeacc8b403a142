"""What the scenarios share."""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from tests import support

MIB = 2**20


class Finding(NamedTuple):
    what: str
    measured: str
    passed: bool


def scaled(full, scale, least=1):
    return max(round(full * scale), least)


def in_new_process(function, *args):
    """So that one scenario's memory, threads and descriptors do not count against the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def new_folder():
    return Path(tempfile.mkdtemp(prefix="stress-"))


def run_pytest(*selection, through=()):
    """Whether it passed, and its test cases as JUnit's elements."""
    report = new_folder() / "report.xml"
    report.parent.chmod(0o777)  # the cluster's tests run as another user
    flags = ["-q", f"--junit-xml={report}", "-o", "junit_family=legacy", "-p", "no:cacheprovider"]
    argv = [*through, sys.executable, "-m", "pytest", *selection, *flags]
    done = support.run(*argv, cwd=support.ROOT, check=False, timeout=None)
    if done.returncode:
        print(done.stdout, done.stderr)
    return done.returncode == 0, list(ElementTree.parse(report).iter("testcase"))


def memory(field, pid="self"):
    """A line of /proc/PID/status, in bytes. VmHWM is the peak, RssAnon what is private now."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))


def growth(what, small, large, show, *, slack=1.5):
    """Ten times the work may cost ten times as much; `slack` allows for a noisy machine."""
    ratio = large / small
    return Finding(what, f"{show(small)} to {show(large)}: {ratio:.1f} times", ratio <= 10 * slack)


def seconds(value):
    return f"{value:.3g} s"


def mebibytes(value):
    return f"{value / MIB:.0f} MiB"
