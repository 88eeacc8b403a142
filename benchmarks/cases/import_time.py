"""Import time"""

from functools import partial

from benchmarks import rivals
from benchmarks.harness import Seconds, duration
from benchmarks.rivals import OURS, RIVAL
from tests import support

PACKAGE = "dash-sandboxes"
LOAD_ENTRY_POINT = """
import gc, sys, time, inspect_ai
from importlib.metadata import distribution
(entry,) = distribution(sys.argv[1]).entry_points.select(group="inspect_ai")
assert entry.module not in sys.modules
gc.collect()  # else a full collection that Inspect has earned may fall to whoever comes next
start = time.perf_counter()
entry.load()
print(time.perf_counter() - start)
"""


def load(python, package):
    return Seconds(support.run(python, "-c", LOAD_ENTRY_POINT, package).stdout)


async def run(bench):
    found = rivals.contenders()
    pythons = {PACKAGE: found[OURS].python, RIVAL: found[RIVAL].python}
    loaders = {name: partial(load, python, name) for name, python in pythons.items()}
    times = await bench.interleave(loaders, rounds=3)

    bench.table(["", "Loading the entry point"], [[name, duration(t)] for name, t in times.items()])
    bench.target("Added to every Inspect run", times[PACKAGE] * 1000, at_most=30, unit="ms")
