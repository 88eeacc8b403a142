"""Start and removal"""

import os
import statistics
import subprocess
import threading
from contextlib import contextmanager, nullcontext
from functools import partial

from benchmarks import rivals
from benchmarks.harness import Seconds, duration
from benchmarks.rivals import BARE, LOCAL, OCI, OURS, RIVAL, SERVICE
from tests import support


def three_services(folder):
    service = SERVICE | {"networks": ["lab"]}
    healthy = {"healthcheck": {"test": ["CMD", "true"], "interval": "1s", "retries": 30}}
    waiting = {"depends_on": {"database": {"condition": "service_healthy"}}}
    services = {"default": service | waiting, "database": service | healthy, "cache": service}
    networks = {"lab": {"internal": True}}
    return rivals.compose_file(folder, "three", services=services, networks=networks)


@contextmanager
def health_timer():
    """Do systemd's job for inspect-podman: with no timer, its health check never runs."""
    argv = ["podman", "events", "--filter=event=start", "--format={{.Name}}"]

    def check_each_start():
        for line in events.stdout:
            if "database" in line:
                support.podman("healthcheck", "run", line.strip(), check=False)

    env = os.environ | support.baseline_env()
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True) as events:
        checker = threading.Thread(target=check_each_start)
        checker.start()
        try:
            yield
        finally:
            events.terminate()
            checker.join()


async def measure(bench, providers, file, *, rounds, others=None, timer=nullcontext):
    """Median seconds until `sample_cleanup` returns, and until everything is gone."""
    gone = {name: [] for name in providers}

    def sample(name):
        with timer() if name == RIVAL else nullcontext():
            returned, until_gone = providers[name].ask("samples", providers[name].config(file), 1)
        gone[name].append(until_gone)
        return Seconds(returned)

    timers = {name: partial(sample, name) for name in providers}
    returned = await bench.interleave(timers | (others or {}), rounds=rounds)
    return returned, {name: statistics.median(times[1:]) for name, times in gone.items()}


async def run(bench):
    with rivals.workers(without=[LOCAL, OCI]) as providers:
        file, bare = rivals.one_service(bench.scratch), {BARE: rivals.bare_run}
        returned, gone = await measure(bench, providers, file, rounds=7, others=bare)
        file = three_services(bench.scratch)
        _, three = await measure(bench, providers, file, rounds=5, timer=health_timer)

    bench.table(
        ["", "One service", "Three services"],
        [
            *([name, *(duration(t[name]) for t in (gone, three))] for name in providers),
            ["`podman run --rm`", duration(returned[BARE]), ""],
        ],
    )
    bench.target(
        f"Until `sample_cleanup` returns: faster than {RIVAL}",
        returned[RIVAL] / returned[OURS],
        at_least=5,
    )
    bench.target(
        "Until the container is gone: cost, against `podman run --rm`",
        gone[OURS] / returned[BARE],
        at_most=1.5,
    )
    bench.target(f"Three services: faster than {RIVAL}", three[RIVAL] / three[OURS], at_least=4)
