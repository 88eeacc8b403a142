"""Lives and forks on `oci`"""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack, closing
from functools import partial
from pathlib import Path

import psutil

from benchmarks import rivals
from benchmarks.cases.memory import private_memory
from benchmarks.harness import Bench, Seconds, duration, size
from benchmarks.rivals import RIVAL, SERVICE, Contender, Worker
from dash_sandboxes import OciConfig, PodmanConfig, Sandbox
from tests import support

# By runtime: how many times as fast as `podman run --rm` a life is to be.
GOALS = {"runc": 3, "crun": 5}
# crun refuses hybrid cgroups, so it is timed where their second half is out of sight.
WITHOUT_HYBRID = (
    *("unshare", "--mount", "sh", "-c"),
    'umount /sys/fs/cgroup/unified 2>/dev/null; exec "$@"',
    "sh",
)


def run(bench):
    """Root arranges it, and an ordinary user measures."""
    user, columns = support.UnprivilegedUser(), {}
    user.load(support.DEBIAN)
    for runtime in GOALS:
        user.podman("system", "migrate")  # ends the process that holds Podman's mount namespace
        argv = (sys.executable, "-m", __name__, runtime, json.dumps(bench.quick))
        command = user.command(*argv, env={"PYTHONPATH": support.ROOT})
        wrapper = WITHOUT_HYBRID if runtime == "crun" and os.geteuid() == 0 else ()
        done = support.run(*wrapper, *command, cwd=user.mkdtemp(), timeout=1800)
        version = support.run(runtime, "--version").stdout.split()[2]
        columns[f"{runtime} {version}"], targets = json.loads(done.stdout)
        bench.targets += targets
    user.podman("system", "migrate")
    labels = next(iter(columns.values()))
    bench.table(["", *columns], [[row, *(c[row] for c in columns.values())] for row in labels])


def baseline_for(runtime):
    settings = Path(support.baseline_env()["CONTAINERS_CONF"]).read_text()
    Path("baseline.conf").write_text(settings.replace('"runc"', f'"{runtime}"'))
    return {"CONTAINERS_CONF": str(Path("baseline.conf").absolute())}


async def lives(bench, runtime, file):
    baseline, rival = baseline_for(runtime), rivals.contenders()[RIVAL]
    rival.env |= baseline
    bare = ("run", "--rm", "--network=none", support.DEBIAN, "echo", "hello")
    async with AsyncExitStack() as stack:
        timers = {"bare": partial(support.podman, *bare, env=baseline)}
        for name, each in {
            "oci": Contender("oci"),
            "podman": Contender("podman"),
            RIVAL: rival,
        }.items():
            worker = stack.enter_context(closing(Worker(each)))
            timers[name] = lambda worker=worker: Seconds(worker.ask("samples", file, 1)[1])
        t = await bench.interleave(timers, rounds=15)
    what = f"With {runtime}, a life on"
    bench.target(
        f"{what} `oci`: faster than `podman run --rm`",
        t["bare"] / t["oci"],
        at_least=GOALS[runtime],
    )
    bench.target(f"{what} `oci`: faster than {RIVAL}", t[RIVAL] / t["oci"], at_least=20)
    bench.target(
        f"{what} `podman`: cost, against `podman run --rm`", t["podman"] / t["bare"], at_most=1.5
    )
    return {
        "A life on `oci`": duration(t["oci"]),
        "A life on `podman`": duration(t["podman"]),
        f"A life on {RIVAL}": duration(t[RIVAL]),
        "`podman run --rm`": duration(t["bare"]),
    }


async def live(box):
    async with box:
        assert (await box.exec(["true"])).success


async def forks(bench, runtime):
    count, fields = bench.pick(32, 2), {"image": support.DEBIAN, "runtime": runtime}
    async with Sandbox(OciConfig(**fields)) as ours, Sandbox(PodmanConfig(**fields)) as podmans:
        for box in (ours, podmans):
            await box.exec("for n in $(seq 100); do head -c 100000 /dev/urandom >$n; done")
        container, pauses = ours._session._container, []
        paused = container.paused
        container.paused = lambda: pauses.append(None) or paused()

        async def one(box):
            await live(await box.fork())

        async def at_once():
            pauses.clear()
            await asyncio.gather(*map(live, await ours.forks(count)))
            assert len(pauses) == 1

        async def in_turn():
            for _ in range(count):
                await live(Sandbox(OciConfig(**fields)))

        t = await bench.interleave(
            {"oci": partial(one, ours), "podman": partial(one, podmans)}, rounds=9
        )
        t |= await bench.interleave({"at once": at_once, "in turn": in_turn}, rounds=3)
    what = f"With {runtime},"
    bench.target(f"{what} a fork: faster than on `podman`", t["podman"] / t["oci"], at_least=5)
    bench.target(
        f"{what} `forks({count})`: cost, against as many lives",
        t["at once"] / t["in turn"],
        at_most=1,
    )
    return {
        "A fork's life on `oci`": duration(t["oci"]),
        "A fork's life on `podman`": duration(t["podman"]),
        f"The lives of `forks({count})`": duration(t["at once"]),
        f"{count} lives in turn": duration(t["in turn"]),
    }


async def idle(bench, runtime):
    count, config = bench.pick(500, 3), OciConfig(image=support.DEBIAN, runtime=runtime)

    def in_use():
        ours = [
            each.pid
            for each in psutil.process_iter(["uids"])
            if each.info["uids"].real == os.getuid()
        ]
        return private_memory(ours), -psutil.virtual_memory().available

    async with AsyncExitStack() as stack:
        await stack.enter_async_context(Sandbox(config))  # the first pays for what all share
        before, boxes = in_use(), [Sandbox(config) for _ in range(count)]
        stack.push_async_callback(lambda: asyncio.gather(*(box.stop() for box in boxes)))
        await asyncio.gather(*(box.start() for box in boxes))
        answers = await asyncio.gather(*(box.exec(["echo", box.id]) for box in boxes))
        assert [each.stdout for each in answers] == [f"{box.id}\n" for box in boxes]
        private, whole = ((now - then) / count for now, then in zip(in_use(), before, strict=True))
    bench.target(
        f"With {runtime}, each of {count} idle sandboxes", private / 1e6, at_most=1, unit="MB"
    )
    return {
        f"Private memory of each of {count} idle sandboxes": size(private),
        "The same, with the kernel's share": size(whole),
    }


async def measure(bench, runtime):
    service = SERVICE | {"network_mode": "none", "runtime": runtime}
    file = rivals.compose_file(bench.scratch, "one", services={"default": service})
    rows = await lives(bench, runtime, file) | await forks(bench, runtime)
    rows |= await idle(bench, runtime)
    assert not support.leftovers()
    print(json.dumps([rows, bench.targets]))


if __name__ == "__main__":
    asyncio.run(measure(Bench(Path.cwd(), json.loads(sys.argv[2])), sys.argv[1]))
