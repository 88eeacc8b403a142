"""A whole eval"""

import shutil
import tempfile
import time
from functools import partial

from benchmarks import rivals
from benchmarks.harness import Seconds, duration
from benchmarks.rivals import LOCAL, OCI, OURS, RIVAL
from tests import support


def evaluate(contender, file, samples, task="eval_task.py"):
    logs = tempfile.mkdtemp(dir=".")
    sandbox = ":".join(filter(None, [contender.type, contender.config(file)]))
    options = ["--sandbox", sandbox, "--max-samples", 4, "-T", f"samples={samples}"]
    argv = support.eval_command(task, *options, log_dir=logs, python=contender.python)
    start = time.perf_counter()
    done = support.run(*argv, env=contender.env, timeout=1800)
    elapsed = time.perf_counter() - start
    log = support.read_log(logs)
    assert log.status == "success", done.stdout + done.stderr
    assert [sample.scores["includes"].value for sample in log.samples] == ["C"] * samples
    return Seconds(elapsed)


async def run(bench):
    shutil.copy(support.ROOT / "benchmarks" / "eval_task.py", bench.scratch)
    file, samples = rivals.one_service(bench.scratch), bench.pick(20, 2)
    before = support.leftovers()
    evals = {
        name: partial(evaluate, contender, file, samples)
        for name, contender in rivals.contenders().items()
    }
    times = await bench.interleave(evals, rounds=3, warm_up=False)
    assert support.leftovers() == before

    bench.table(["", f"{samples} samples"], [[name, duration(t)] for name, t in times.items()])
    bench.target(f"The eval: faster than {RIVAL}", times[RIVAL] / times[OURS], at_least=5)
    bench.target("The eval: cost, against `local`", times[OURS] / times[LOCAL], at_most=1.5)
    bench.target("The eval on `oci`: cost, against `local`", times[OCI] / times[LOCAL], at_most=1.2)
