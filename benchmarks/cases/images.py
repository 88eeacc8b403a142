"""Many images"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import MIB, duration, size
from tests import support
from tests.images.sites import BUDGET, first_start, open_site, published, scores
from tests.support.registry import flaky, open_registry

# The last release that pulled each image in turn, before any sample.
EARLIER = "809b6dc"
LAYER = 2 * MIB
AT_ONCE = 4


def earlier_release(folder):
    """The variables that put it in our place, or None where the checkout has no history."""
    if support.run("git", "cat-file", "-e", EARLIER, cwd=support.ROOT, check=False).returncode:
        return None
    archive = folder / "earlier.tar"
    support.run("git", "archive", "--output", archive, EARLIER, cwd=support.ROOT)
    (source := folder / "earlier").mkdir()
    support.run("tar", "-xf", archive, "-C", source)
    support.run(sys.executable, "hatch_build.py", cwd=source)
    support.run(sys.executable, "-m", "compileall", "-q", source / "src")
    (about := source / "src" / "dash_sandboxes-0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: dash-sandboxes\nVersion: 0\n")
    (about / "entry_points.txt").write_text(
        "[inspect_ai]\ndash_sandboxes = dash_sandboxes._providers.registry\n"
    )
    return {"PYTHONPATH": f"{source / 'src'}:{support.ROOT}"}


def evaluate(registry, pairs, env, faults=lambda path: None):
    """From an empty store. Gives the seconds to the first sample and in all, and the peak bytes."""
    asked = []
    registry.before = lambda path: asked.append(time.time()) or faults(path)
    registry.pulls.clear()
    with open_site("podman", registry) as site, site.watching() as readings:
        task, start = site.task(pairs), time.perf_counter()
        log, _ = site.eval(task, f"--max-samples={AT_ONCE}", env=env)
        elapsed = time.perf_counter() - start
    assert scores(log) == ["C"] * len(pairs)
    return first_start(log) - asked[0], elapsed, max(readings)


def one_pull(registry, image):
    with open_site("podman", registry) as site:
        site.podman("info")
        start = time.perf_counter()
        site.podman("pull", image)
        return time.perf_counter() - start


def against_the_earlier_release(bench, registry, pairs):
    registry.bytes_a_second = LAYER / 2
    pull = one_pull(registry, pairs[0][1])
    first, whole, _ = evaluate(registry, pairs, {})
    rows = [["Fetching while samples run", duration(first), duration(whole)]]
    bench.target("The first sample starts: against one pull", first / pull, at_most=2)
    if env := earlier_release(bench.scratch):
        first_then, whole_then, _ = evaluate(registry, pairs, env)
        rows.append(["Pulling all first", duration(first_then), duration(whole_then)])
        bench.target(f"The eval: faster than at {EARLIER}", whole_then / whole, at_least=2)
    bench.table([f"{len(pairs)} images", "First request to first sample", "The eval"], rows)
    bench.note(f"One `podman pull` took {duration(pull)}.")


def within_a_budget(bench, registry, everything, counts):
    registry.bytes_a_second = 4 * LAYER
    rows, seconds = [], []
    with open_site("podman", registry) as site:
        site.podman("pull", everything[0][1])
        base = site.bytes_stored() - LAYER
    for count in counts:
        budget = (base + count * LAYER) // 10
        faults = flaky(seed=count, share=0.03)
        _, elapsed, peak = evaluate(registry, everything[:count], {BUDGET: budget}, faults)
        twice = sum(times > 1 for times in registry.pulls.values())
        rows.append([count, size(budget), size(peak), twice, duration(elapsed)])
        seconds.append(elapsed / count)
        over = max(0, peak - budget) / LAYER
        bench.target(f"{count} images: over the budget", over, at_most=AT_ONCE, unit="images")
    bench.table(["Images", "Budget", "Most in the store", "Sent twice", "The eval"], rows)
    bench.target(
        "Time for each image: of many, against that of few", seconds[1] / seconds[0], at_most=1.2
    )


def run(bench):
    counts = bench.pick((20, 200), (2, 4))
    with open_registry(Path(tempfile.mkdtemp(dir=bench.scratch))) as registry:
        pairs = published(registry, counts[1], LAYER)
        against_the_earlier_release(bench, registry, pairs[:30])
        within_a_budget(bench, registry, pairs, counts)
