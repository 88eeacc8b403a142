"""scripts/isolated python -m benchmarks.stress [--scale 0.1] [SCENARIO...]"""

import argparse
import sys
import time

from benchmarks import report
from benchmarks.stress import faults, matrix, samples, sandboxes
from tests import support
from tests.support.pages import replace_section

PAGE = support.ROOT / "docs/reliability.md"
SCENARIOS = {
    "samples": samples.many_samples,
    "oci": samples.many_on_oci,
    "sandboxes": sandboxes.many_sandboxes,
    "evals": samples.two_evals,
    "calls": sandboxes.many_calls,
    "files": sandboxes.large_files,
    "signals": faults.signals,
    "matrix": matrix.long_draw,
}


def parse_arguments():
    names = [*SCENARIOS, "faults"]
    parser = argparse.ArgumentParser(description="Only a full run rewrites docs/reliability.md.")
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the full size")
    parser.add_argument("scenarios", nargs="*", default=names, help=f"of: {', '.join(names)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.scenarios) - set(names):
        parser.error(f"no such scenario: {', '.join(sorted(unknown))}")
    if not arguments.scale > 0:
        parser.error("--scale must be more than zero")
    arguments.is_full = arguments.scale == 1 and set(arguments.scenarios) == set(names)
    return arguments


def main():
    arguments = parse_arguments()
    support.require_isolated()
    started, rows, passed = time.monotonic(), [["Run", "Measured"]], True
    for name in (name for name in SCENARIOS if name in arguments.scenarios):
        print(f"== {name}, at {time.monotonic() - started:.0f} s", flush=True)
        for finding in SCENARIOS[name](arguments.scale):
            rows.append([finding.what, finding.measured])
            print(*rows[-1], "met" if finding.passed else "MISSED", sep=": ", flush=True)
            passed &= finding.passed
    if "faults" in arguments.scenarios:
        print(f"== faults, at {time.monotonic() - started:.0f} s", flush=True)
        fault_rows, survived = faults.fault_table()
        print(report.table(fault_rows))
        passed &= survived
    if arguments.is_full:
        machine = f"Measured on {report.hardware()}."
        replace_section(PAGE, "stress", f"{report.table(rows)}\n\n{machine}")
        replace_section(PAGE, "faults", report.table(fault_rows))
    print(f"{'Passed' if passed else 'FAILED'} in {time.monotonic() - started:.0f} s")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
