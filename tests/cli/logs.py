"""Eval logs with records in them, all written by Inspect."""

from pathlib import Path

import inspect_ai
from inspect_ai import Task
from inspect_ai.dataset import Sample
from inspect_ai.log import transcript, write_eval_log
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver

from dash_sandboxes._model.record import (
    EVENT_SOURCE,
    Connection,
    SandboxRecord,
    ServiceRecord,
    as_stored,
)

MIB = 1024**2


def stored(peak=None, limits=(), refused=(), *, other=None, **fields):
    """`refused` holds hosts, each with a port and a count. None is for unseen connections."""
    services = {"default": ServiceRecord(peak_memory_bytes=peak, limits_met=limits)}
    connections = refused and [
        Connection(service="default", host=host, port=port, allowed=False, count=count)
        for host, port, count in refused
    ]
    if connections is not None:
        allowed = Connection(service="default", host="ok.example", port=443, allowed=True, count=1)
        connections = (allowed, *connections)
    services |= {"db": other} if other else {}
    record = SandboxRecord(name="s", services=services, connections=connections, **fields)
    return as_stored(record)


def run(folder, samples, *, log_format="eval", **options):
    """A real eval. Each sample has its `record`, its `grade`, and those of attempts that fail."""
    failing = {}

    @solver
    def recording():
        async def solve(state, generate):
            plan = samples[state.sample_id]
            left = failing.setdefault((state.sample_id, state.epoch), list(plan.get("fails", ())))
            transcript().info({"format_version": 1, "name": "not ours"}, source="another")
            if record := left[0] if left else plan.get("record"):
                transcript().info(record, source=EVENT_SOURCE)
            if left:
                left.pop(0)
                raise RuntimeError("as planned")
            return state

        return solve

    def reading(key, default):
        @scorer(metrics=[mean()], name=key)
        def read():
            async def score(state, target):
                return Score(value=samples[state.sample_id].get(key, default))

            return score

        return read()

    task = Task(
        name="ctf",
        dataset=[Sample(id=name, input='Say "NaN, \\') for name in samples],
        solver=recording(),
        scorer=[reading("grade", "C"), reading("speed", 0.5)],
    )
    (log,) = inspect_ai.eval(
        task,
        model="mockllm/model",
        log_dir=str(folder),
        log_format=log_format,
        display="none",
        max_samples=1,
        fail_on_error=False,
        **options,
    )
    return Path(log.location)


def multiply(log, path, records):
    """Write a log with a copy of its first sample for each record."""
    first, reduction = log.samples[0], log.reductions[0]
    event = next(each for each in first.events if getattr(each, "source", "") == EVENT_SOURCE)
    samples = [
        first.model_copy(
            update={"id": n, "events": [*first.events, event.model_copy(update={"data": record})]}
        )
        for n, record in enumerate(records)
    ]
    scores = [reduction.samples[0].model_copy(update={"sample_id": each.id}) for each in samples]
    reductions = [reduction.model_copy(update={"samples": scores})]
    copy = log.model_copy(update={"samples": samples, "reductions": reductions})
    copy.eval = log.eval.model_copy(deep=True)
    copy.eval.dataset.sample_ids = [each.id for each in samples]
    write_eval_log(copy, path)
    return path
