"""Many samples, some of them disturbed, and what is left afterwards."""

import collections
import contextlib
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.stress import task
from benchmarks.stress.measure import (
    Finding,
    growth,
    in_new_process,
    mebibytes,
    memory,
    new_folder,
    scaled,
    seconds,
)
from tests import support
from tests.clusters.helpers import processes
from tests.networks.helpers import WORKER

AT_ONCE = 32
CGROUPS = ("dash-sandboxes-*", "libpod-*")


def many_samples(scale):
    count = scaled(100, scale, least=3)
    small, large = (in_new_process(_churn, samples) for samples in (count, 10 * count))
    sizes = f"{count:,} to {10 * count:,} samples"
    return [
        *large["findings"],
        *(finding for finding in small["findings"] if not finding.passed),
        growth(f"Time, {sizes}", small["seconds"], large["seconds"], seconds),
        growth(f"Peak memory, {sizes}", small["memory"], large["memory"], mebibytes, slack=1),
    ]


def many_on_oci(scale):
    return in_new_process(_churn, scaled(1000, scale, least=30), "oci")["findings"]


def _evaluate(folder, samples, provider):
    from inspect_ai import eval

    (log,) = eval(
        task.churn(str(folder), samples, provider=provider),
        model="mockllm/model",
        log_dir=str(folder / "logs"),
        display="none",
        log_level="error",
        max_samples=AT_ONCE,
        max_sandboxes=AT_ONCE,
    )
    assert log.status == "success", log.error
    return log


def _mounts():
    """Ours, and those of the worker's helpers, which may have a namespace of their own."""
    tables = (Path(f"/proc/{each.pid}/mounts") for each in (psutil.Process(), *processes(WORKER)))
    return sum(len(table.read_text().splitlines()) for table in tables)


def _in_use():
    gc.collect()
    # Idle pools come and go; they are bounded, and most are Inspect's.
    pools = ("AnyIO worker", "asyncio_", "ThreadPoolExecutor")
    kinds = collections.Counter(name.split()[0] for name in support.leftovers())
    return {
        **{f"{kind}s": kinds[kind] for kind in ("container", "network", "volume")},
        "mounts": _mounts(),
        "cgroups": sum(1 for each in CGROUPS for _ in Path("/sys/fs/cgroup").rglob(each)),
        "folders": len(support.oci_leftovers()),
        "processes": len(psutil.pids()),
        "threads": sum(not thread.name.startswith(pools) for thread in threading.enumerate()),
        "descriptors": psutil.Process().num_fds(),
    }


def _churn(samples, provider="podman"):
    # This starts what lasts as long as the process: one thread, the reaper and the worker.
    _evaluate(new_folder(), 2, provider)
    time.sleep(1)
    before, folder, started = _in_use(), new_folder(), time.monotonic()
    log = _evaluate(folder, samples, provider)
    took, peak = time.monotonic() - started, memory("VmHWM")

    def left():
        return {kind: max(number - before[kind], 0) for kind, number in _in_use().items()}

    with contextlib.suppress(AssertionError):
        support.wait_until(lambda: not any(left().values()), 10, 0.5)
    remains = left()
    text = ", ".join(f"{number} {kind}" for kind, number in remains.items())
    findings = [
        *_judge(f"{samples:,} samples on `{provider}`, {AT_ONCE} at a time", log.samples, samples),
        Finding("Left afterwards", text, not any(remains.values())),
    ]
    return {"findings": findings, "seconds": took, "memory": peak}


def _judge(what, samples, expected):
    wrong = [sample for sample in samples if not task.is_right(sample)]
    for sample in wrong[:5]:
        print(sample.id, sample.metadata, sample.error and sample.error.traceback)
    fates = collections.Counter(sample.metadata["fate"] for sample in samples)
    signed = collections.Counter(
        token for sample in samples for token in sample.metadata.get("journal", ())
    )
    twice = sum(times > 1 for times in signed.values())
    missing = sum(
        f"{sample.id}/{number}" not in signed
        for sample in samples
        if sample.metadata["fate"] in ("undisturbed", "call cancelled")
        for number in range(task.CALLS)
    )
    mix = ", ".join(f"{fates[fate]:,} {fate}" for fate in task.FATES)
    return [
        Finding(
            what,
            f"{len(samples) - len(wrong):,} had the right outcome ({mix})",
            not wrong and len(samples) == expected,
        ),
        Finding(
            "Their commands",
            f"{len(signed):,} ran; {twice} ran twice, {missing} were lost",
            not twice and not missing,
        ),
    ]


def two_evals(scale):
    samples, before = scaled(30, scale, least=4), support.leftovers()
    folders = [new_folder(), new_folder()]

    def evaluate(number):
        options = {"folder": folders[number], "samples": samples, "seed": number}
        flags = [f"-T{name}={value}" for name, value in options.items()]
        return support.run_eval(task.__file__, *flags, f"-Tprefix=e{number}s", check=False).samples

    with contextlib.redirect_stdout(None), ThreadPoolExecutor(2) as threads:
        done = [sample for part in threads.map(evaluate, range(2)) for sample in part]
    outcome, commands = _judge(f"Two evals of {samples} samples at once", done, 2 * samples)
    left = support.leftovers() - before
    measured = f"{outcome.measured}; {len(left)} resources left"
    return [Finding(outcome.what, measured, outcome.passed and not left), commands]
