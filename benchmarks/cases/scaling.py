"""Scaling"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks import rivals
from benchmarks.harness import Seconds, duration
from benchmarks.plot import line_charts
from benchmarks.rivals import BARE, LOCAL, OCI, OURS

MOST_FOR_RIVALS = 10  # sandboxes; a hundred would take them minutes


def bare_runs(count):
    with ThreadPoolExecutor(2 * os.cpu_count()) as threads:
        list(threads.map(lambda _: rivals.bare_run(), range(count)))


def until_gone(worker, file, count):
    return Seconds(worker.ask("samples", file, count)[1])


async def sandboxes(bench, providers, file):
    providers = {name: worker for name, worker in providers.items() if name != LOCAL}
    lines = {name: {} for name in (*providers, BARE)}
    for count in bench.pick([1, 3, 10, 30, 100], [1, 2]):
        timers = {
            name: partial(until_gone, worker, file, count)
            for name, worker in providers.items()
            if name == OURS or count <= MOST_FOR_RIVALS
        }
        timers[BARE] = partial(bare_runs, count)
        times = await bench.interleave(timers, rounds=1, warm_up=False)
        for name, seconds in times.items():
            lines[name][count] = seconds / count
    return lines


async def calls(bench, providers):
    lines = {name: {} for name in providers}
    for count in bench.pick([1, 4, 16, 64], [1, 2]):
        timers = {name: worker.timer("overlap", count) for name, worker in providers.items()}
        times = await bench.interleave(timers, rounds=1, warm_up=False)
        for name, seconds in times.items():
            lines[name][count] = seconds / count
    return lines


def tabulate(bench, title, lines):
    counts = list(lines[OURS])
    bench.table(
        [title, *counts],
        [
            [name, *(duration(points[count]) if count in points else "" for count in counts)]
            for name, points in lines.items()
        ],
    )


def in_milliseconds(lines):
    return {name: {x: y * 1000 for x, y in points.items()} for name, points in lines.items()}


async def run(bench):
    file = rivals.one_service(bench.scratch)
    with rivals.workers(without=[OCI]) as providers:
        with rivals.open_sandboxes(providers, file):
            each_call = await calls(bench, providers)
        each_sandbox = await sandboxes(bench, providers, file)

    tabulate(bench, "Cost of each, by sandboxes at once", each_sandbox)
    tabulate(bench, "Cost of each, by calls at once", each_call)
    charts = [
        (
            "Sandboxes at once",
            "ms for each: start, one call, remove",
            in_milliseconds(each_sandbox),
        ),
        ("Calls at once in one sandbox", "ms for each call", in_milliseconds(each_call)),
    ]
    bench.plot("scaling.svg", "The cost of each sandbox and of each call", line_charts(charts))
