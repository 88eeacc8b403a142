"""Clusters"""

import asyncio
import gc
import json
import os
import sys
import time
import tracemalloc
from contextlib import AsyncExitStack
from pathlib import Path

import psutil

from benchmarks.harness import MIB, Bench, Seconds, duration, number, process_memory, size
from dash_sandboxes import ApptainerConfig, Sandbox, SlurmConfig
from tests import support
from tests.clusters.cluster import running_cluster
from tests.clusters.helpers import archive_of, processes, squeue
from tests.contract.engines import in_podmans_store

ON_NODES = "The nodes: private memory, `slurmstepd` included"


def run(bench):
    """Root starts the cluster, and an ordinary user measures on it."""
    user = support.UnprivilegedUser()
    with running_cluster() as variables:
        done = user.run(sys.executable, "-m", __name__, json.dumps(bench.quick), env=variables)
    bench.tables, bench.targets, bench.notes = json.loads(done.stdout)


def repeated(call):
    """Calls that follow one another for a tenth of a second."""

    async def contender():
        start, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.1:
            await call()
            count += 1
        return Seconds(elapsed / count)

    return contender


async def calls(bench, image):
    async with (
        Sandbox(ApptainerConfig(image=image)) as here,
        Sandbox(SlurmConfig(image=image)) as there,
    ):
        (link,) = Path.home().glob(f".local/state/dash-sandboxes/apptainer-*/{here.id}")
        records = {"APPTAINER_CONFIGDIR": link.resolve() / "records"}
        join = ("apptainer", "exec", f"instance://{here.id}", "/bin/true")
        (job,) = support.run("squeue", "--noheader", "--format=%i").stdout.split()
        step = ("srun", f"--jobid={job}", "--overlap", "/bin/true")
        small, large = b"x" * 5000, os.urandom(bench.pick(8, 1) * MIB)
        times = await bench.interleave(
            {
                "Apptainer: our call": repeated(lambda: here.exec(["/bin/true"])),
                "Apptainer: `apptainer exec instance://`": lambda: support.run(*join, env=records),
                "Slurm: our call": repeated(lambda: there.exec(["/bin/true"])),
                "Slurm: our call, 5,000 bytes each way": repeated(
                    lambda: there.exec(["cat"], input=small)
                ),
                "Slurm: a bare `srun` step in a running job": lambda: support.run(*step),
            },
            rounds=10,
        )
        moves = await bench.interleave(
            {
                "write": lambda: there.write_file("file", large),
                "read": lambda: there.read_file("file", text=False),
            },
            rounds=2,
        )
    bench.table(["", "One call"], [[name, duration(each)] for name, each in times.items()])
    ours, apptainer, relayed, _, srun = times.values()
    bench.target("An Apptainer call, faster than `apptainer exec`", apptainer / ours, at_least=30)
    bench.target("A Slurm call, faster than an `srun` step", srun / relayed, at_least=15)
    rates = {name: size(len(large) / seconds) for name, seconds in moves.items()}
    bench.note(
        f"Through Slurm, a file is written at {rates['write']}/s and read at {rates['read']}/s."
    )


def cpu_seconds(pid):
    """Of all its threads, past ones too, and finer than /proc's hundredths."""
    return time.clock_gettime(~pid << 3 | 2)


def listening_ports(process):
    return sum(each.status == psutil.CONN_LISTEN for each in process.net_connections("tcp"))


def private_memory(group):
    return sum(process_memory("RssAnon", each.pid) for each in group)


async def python_memory(config, count):
    """Traced, since what a few sandboxes add to a process's size is lost in the noise."""
    tracemalloc.start()
    async with AsyncExitStack() as stack:
        for _ in range(count):
            await stack.enter_async_context(Sandbox(config))
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return held


async def costs(bench, config, count):
    """For each of `count` sandboxes: what is counted, how much, and how to show that."""
    us = psutil.Process()
    (controller,) = processes("slurmctld -D")
    descriptors, present = us.num_fds(), set(psutil.pids())
    controller_cpu, began = cpu_seconds(controller.pid), time.perf_counter()
    async with AsyncExitStack() as stack:
        boxes = [await stack.enter_async_context(Sandbox(config)) for _ in range(count)]
        start_up = time.perf_counter() - began
        assert len(squeue("%i", "--states=RUNNING")) == count / config.per_job
        sruns = us.children(recursive=True)
        new = map(psutil.Process, set(psutil.pids()) - present)
        on_nodes = [each for each in new if each not in sruns]
        held = [
            ("The eval: descriptors", us.num_fds() - descriptors, number),
            ("`srun`: processes", len(sruns), number),
            ("`srun`: threads", sum(each.num_threads() for each in sruns), number),
            ("`srun`: listening TCP ports", sum(map(listening_ports, sruns)), number),
            ("`srun`: private memory", private_memory(sruns), size),
            (ON_NODES, private_memory(on_nodes), size),
        ]
        rounds, our_cpu = bench.pick(300 // count + 1, 2), time.process_time()
        for _ in range(rounds):
            done = await asyncio.gather(*(box.exec(["/bin/true"]) for box in boxes))
            assert all(each.success for each in done)
        held.append(
            ("The eval: CPU for one call", (time.process_time() - our_cpu) / rounds, duration)
        )
    spent = cpu_seconds(controller.pid) - controller_cpu
    held.append(("The controller: CPU from submission to end", spent, duration))
    held.append(("A start, one after another on free nodes", start_up, duration))
    held.insert(1, ("The eval: Python's objects", await python_memory(config, count), size))
    return {what: (total / count, show) for what, total, show in held}


async def scale(bench, image):
    per_job, in_store = bench.pick(100, 2), in_podmans_store(support.image_archive(support.BUSYBOX))
    shared = SlurmConfig(image=in_store, engine="oci", per_job=per_job)
    async with Sandbox(shared):  # so that its image has been shipped
        pass
    columns = [await costs(bench, SlurmConfig(image=image), bench.pick(6, 2))]
    columns.append(await costs(bench, shared, 2 * per_job))
    bench.table(
        ["One Slurm sandbox", "In its own job, on Apptainer", f"{per_job} to a job, on `oci`"],
        [
            [what, *(show(each[what][0]) for each in columns)]
            for what, (_, show) in columns[0].items()
        ],
    )
    on_nodes = columns[1][ON_NODES][0] / 1e6
    bench.target("A sandbox in a shared job, on its node", on_nodes, at_most=3, unit="MB")


async def measure(bench):
    image = archive_of(support.BUSYBOX)
    await calls(bench, image)
    await scale(bench, image)
    print(json.dumps([bench.tables, bench.targets, bench.notes]))


if __name__ == "__main__":
    asyncio.run(measure(Bench(Path.cwd(), json.loads(sys.argv[1]))))
