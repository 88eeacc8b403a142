"""Runs each case in a process of its own, prints what it found, and rewrites the docs."""

import argparse
import asyncio
import dataclasses
import importlib
import inspect
import json
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import cases, report
from benchmarks.harness import Bench
from tests import support
from tests.support.pages import replace_section

PAGE = support.ROOT / "docs" / "performance.md"
# The figures that only contributors need.
OVERHEADS = support.ROOT / "benchmarks" / "README.md"
# The README quotes these, and its reader has no root.
ROOTLESS = {"calls", "whole_eval"}
CASES = [module.name for module in pkgutil.iter_modules(cases.__path__) if module.name[0] != "_"]


def measure(name, quick):
    """In the case's own process, whose working directory is its scratch folder."""
    module = importlib.import_module(f"benchmarks.cases.{name}")
    bench = Bench(Path.cwd(), quick)
    result_file = bench.scratch / "findings.json"
    if inspect.iscoroutinefunction(module.run):
        asyncio.run(module.run(bench))
    else:
        module.run(bench)
    title = (module.__doc__ or name).splitlines()[0].rstrip(".")
    result_file.write_text(json.dumps(dataclasses.asdict(bench) | {"title": title}, default=str))


def run_case(name, quick):
    """What the case found, or None if it failed."""
    with tempfile.TemporaryDirectory(prefix=f"bench-{name}-", ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o755)  # some cases run as the unprivileged user
        argv = [sys.executable, "-m", "benchmarks", "--measure", name, *["--quick"] * quick]
        if name in ROOTLESS and os.geteuid() == 0:
            user = support.UnprivilegedUser()
            user.load(support.DEBIAN)
            os.chown(folder, user.uid, user.gid)
            argv = user.command(*argv, env={"PYTHONPATH": support.ROOT})
        environment = os.environ | {"PYTHONPATH": str(support.ROOT)}
        if subprocess.run(argv, cwd=folder, env=environment, stdout=sys.stderr).returncode:
            return None
        return json.loads(Path(folder, "findings.json").read_text())


def page_of(name):
    return OVERHEADS if f"<!-- measured: {name} -->" in OVERHEADS.read_text() else PAGE


def publish(name, findings, page):
    replace_section(page, name, report.figures(findings), findings["title"])
    replace_section(page, "hardware", f"Measured on {report.hardware()}.", "Hardware")
    for plot in findings["plots"]:
        page.with_name(plot["name"]).write_text(plot["svg"])


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--quick", action="store_true", help="only check that the cases work")
    parser.add_argument("--page", type=Path, help="write here, even with --quick")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case {', '.join(sorted(unknown))}; there are {', '.join(CASES)}")
    return options


def main():
    options = parse_arguments()
    support.require_isolated()
    if options.measure:
        return measure(options.measure, options.quick)
    print(report.hardware())
    failed, targets = [], []
    for name in options.cases or CASES:
        start = time.monotonic()
        if (findings := run_case(name, options.quick)) is None:
            failed.append(name)
            continue
        print(f"\n## {findings['title']} ({name}, {time.monotonic() - start:.0f} s)\n")
        print(report.figures(findings), report.targets(findings), sep="\n\n", flush=True)
        targets += findings["targets"]
        if options.page or not options.quick:
            publish(name, findings, options.page or page_of(name))
    missed = [target for target in targets if target[-1] != "met"]
    print(f"\n{len(targets) - len(missed)} of {len(targets)} targets met.")
    for what, goal, measured, _ in missed:
        print(f"  missed: {what}: {measured}, for {goal}")
    if options.quick:
        print("This was a quick run: its figures mean nothing.")
    return f"These cases failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main())
