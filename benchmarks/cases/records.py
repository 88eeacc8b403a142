"""Records, changes and the disk limit"""

import shutil
import statistics
from functools import partial

from benchmarks import rivals
from benchmarks.cases.whole_eval import evaluate
from benchmarks.harness import duration, number, size
from dash_sandboxes import PodmanConfig, Sandbox, SandboxLostError
from tests import support

WITHOUT, WITH = "Nothing measured or logged", "As shipped"
# Put at the end of the task's file.
NO_RECORDS = """
from dash_sandboxes._core.recorder import Recorder
from dash_sandboxes._core.sandbox import RunningSandbox
from dash_sandboxes._engines.podman.container import PodmanContainer

async def nothing(*_):
    pass

RunningSandbox.record_for_log = Recorder.at_last = nothing
PodmanContainer._observe = lambda *_: None
"""
FILES = "mkdir -p {0}; cd {0}; seq {1} | xargs touch"
LIMIT = 100 << 20


async def cost_in_an_eval(bench):
    task = support.ROOT / "benchmarks" / "eval_task.py"
    shutil.copy(task, bench.scratch)
    (bench.scratch / "unrecorded.py").write_text(task.read_text() + NO_RECORDS)
    file, samples = rivals.one_service(bench.scratch), bench.pick(20, 2)
    run = partial(evaluate, rivals.contenders()[rivals.OURS], file, samples)
    times = await bench.interleave({WITHOUT: partial(run, "unrecorded.py"), WITH: run}, rounds=12)
    bench.table(["", f"{samples} samples"], [[name, duration(t)] for name, t in times.items()])
    bench.target("The eval: cost of the record", times[WITH] / times[WITHOUT], at_most=1.03)


async def cost_of_changes(bench):
    many, times = bench.pick(100_000, 100), {}
    async with Sandbox(support.BUSYBOX) as box:
        assert (await box.exec(FILES.format("/image", many))).success
        large = await box.snapshot()
    counts = (10, many // 100, many // 10)
    async with Sandbox(support.BUSYBOX) as small_box, Sandbox(large) as large_box:
        boxes = {"Busybox": small_box, f"With {many:,} more files": large_box}
        for count in counts:
            for box in boxes.values():
                await box.exec(f"rm -rf /image/new; {FILES.format('/image/new', count)}")
                assert len(await box.changes()) in (count + 1, count + 2)
            listings = {name: box.changes for name, box in boxes.items()}
            times[count] = await bench.interleave(listings, rounds=9)
    await Sandbox.delete_snapshot(large)
    bench.table(
        ["`changes()` on this image", *(f"{count:,} new files" for count in counts)],
        [[name, *(duration(times[count][name]) for count in counts)] for name in boxes],
    )
    small, big = times[counts[0]].values()
    bench.target("`changes()`: cost of the larger image", big / small, at_most=1.2)


async def overshoot(bench):
    """The writer is bounded, whether or not it is stopped."""
    write, over = "dd if=/dev/zero of=/large bs=1M count=2000", []
    async with Sandbox(support.BUSYBOX) as box:
        rate = (2000 << 20) / (await bench.interleave({"": partial(box.exec, write)}, rounds=1))[""]
    for _ in range(bench.pick(10, 1)):
        async with Sandbox(PodmanConfig(image=support.BUSYBOX, disk=LIMIT)) as box:
            try:
                await box.exec(write)
            except SandboxLostError as error:
                assert "disk limit" in str(error)
            over.append((await box.record()).services["default"].disk_bytes - LIMIT)
    bench.table(
        ["A writer at full speed", "Median past `disk`", f"Most of {len(over)}"],
        [[f"{number(rate / 1e6)} MB/s", size(statistics.median(over)), size(max(over))]],
    )


async def run(bench):
    await cost_in_an_eval(bench)
    await cost_of_changes(bench)
    await overshoot(bench)
