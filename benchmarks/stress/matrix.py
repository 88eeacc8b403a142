"""A long draw of the contract suite's fault matrix, on every engine."""

import collections
import os
import time

from benchmarks.stress.measure import Finding, run_pytest, scaled
from tests import support

TEST = "tests/contract/test_fault_matrix.py::test_a_draw"
SAMPLES_AN_ENGINE = 100


def long_draw(scale):
    seed = os.environ.get("DASH_MATRIX_SEED") or int(time.time())
    samples = scaled(SAMPLES_AN_ENGINE, scale)
    env = ["env", f"DASH_MATRIX_SAMPLES={samples}", f"DASH_MATRIX_SEED={seed}"]
    runs = [
        run_pytest(TEST, "-m", "not clusters", through=env),
        run_pytest(TEST, "-m", "clusters", through=[support.ROOT / "scripts/cluster", *env]),
    ]
    figures = collections.defaultdict(list)
    for _, cases in runs:
        for figure in (each for case in cases for each in case.iter("property")):
            figures[figure.get("name")].append(float(figure.get("value")))
    total, voided, wrong = (round(sum(figures[name])) for name in ("samples", "voided", "mistakes"))
    what = f"The fault matrix: {total} samples on {len(figures['samples'])} engines, seed {seed}"
    measured = (
        f"{total - voided} scored and {voided} voided, {wrong} of them wrongly; "
        f"the longest call took {max(figures['longest_call'], default=0):.0f} s"
    )
    return [Finding(what, measured, all(passed for passed, _ in runs))]
