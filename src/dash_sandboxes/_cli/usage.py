"""`dash-sandboxes usage`: what the records in eval logs add up to."""

from __future__ import annotations

import dataclasses
import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._errors import ConfigError
from .._model.units import size_text
from .._runtime.redact import printable
from .output import counted, json_option, print_json, print_table

if TYPE_CHECKING:
    from .._inspect.usage import Limited, Log, Mean, Run, Usage

FORMAT_VERSION = 1
_BAR_WIDTH = 30
_LONGEST_CELL = 260  # a host's name fits
_UNFINISHED = {
    "started": "is of a run that is still going or was killed",
    "cancelled": "is of a run that was cancelled",
    "error": "is of a run that failed",
}
_count = functools.partial(counted, grouped=True)


@click.command("usage")
@click.argument("log", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--rows",
    type=click.IntRange(min=1),
    default=30,
    show_default=True,
    metavar="N",
    help="List at most this many samples, and this many hosts.",
)
@json_option
def command(log: Path, rows: int, as_json: bool) -> None:
    """Show which samples met a limit and how they scored, peak memory, and refused hosts.

    LOG is an Inspect log, or a folder of them. The exit status is 1 if something in it could not
    be read.

    Each epoch counts as a sample, whose peak is that of its largest service. Only a sample's last
    attempt counts, and only the newest or the merged log of a task. Each model, and each set of a
    task's arguments, has its own means, which leave out scores that are not numbers.
    """
    from .._inspect.usage import usage_in

    usage = usage_in(log, rows)
    if as_json:
        print_json(FORMAT_VERSION, **_as_data(usage))
    elif any(each.samples or not each.error for each in usage.logs):
        _print(usage)
    if problems := list(_problems(usage)):
        raise ConfigError("\n".join(map(printable, _capped(problems, rows))))


def _as_data(usage: Usage) -> dict[str, object]:
    def mean(of: Mean) -> dict[str, object]:
        return {"samples": of.samples, "mean": of.value}

    refused, bins = usage.refused(), usage.histogram()
    return {
        "logs": [dataclasses.asdict(each) for each in usage.logs],
        "samples": usage.records.total(),
        "records": {key: usage.records[key] for key in ("read", "missing", "later", "damaged")},
        "limits": {
            "count": usage.limited_count,
            "by_limit": dict(sorted(usage.by_limit.items())),
            "samples": [dataclasses.asdict(each) for each in usage.limited],
            "scores": [
                {
                    **run._asdict(),
                    "scorer": scorer,
                    "limited": mean(limited),
                    "others": mean(others),
                }
                for (run, scorer), (limited, others) in sorted(usage.means.items())
            ],
        },
        "peak_memory": {
            "measured": sum(count for *_, count in bins),
            "highest_bytes": usage.highest_peak,
            "histogram": [
                {"from_bytes": low, "below_bytes": high, "samples": count}
                for low, high, count in bins
            ],
        },
        "refused": {
            "watched": usage.watched,
            "truncated": usage.cut_short,
            "count": len(refused),
            "hosts": [dataclasses.asdict(each) for each in refused[: usage.rows]],
            "untallied_attempts": usage.untallied_attempts,
        },
    }


def _problems(usage: Usage) -> Iterator[str]:
    if later := usage.records["later"]:
        yield f"A later release wrote {_count(later, 'record')}. Upgrade dash-sandboxes."
    if damaged := usage.records["damaged"]:
        yield f"Left out {_count(damaged, 'damaged record')}."
    for log in usage.logs:
        if log.error:
            part = f" Counted {_count(log.samples, 'sample')} of it." if log.samples else ""
            yield f"{log.path} {log.error}.{part}"


def _print(usage: Usage) -> None:
    logs = sum(bool(log.samples or not (log.replaced_by or log.error)) for log in usage.logs)
    samples, read = usage.records.total(), usage.records["read"]
    click.echo(f"{_count(samples, 'sample')} in {_count(logs, 'log')}, {read:,} with a record.")
    for note in _capped([note for log in usage.logs if (note := _note(log))], usage.rows):
        click.echo(printable(note))
    if read:
        for section in (_print_limits, _print_memory, _print_refused):
            click.echo()
            section(usage)
    elif not samples and any(log.replaced_by for log in usage.logs):
        click.echo("No sample has ended since. To see an earlier log's records, name that log.")
    elif samples == usage.records["missing"]:
        click.echo(
            "There are no sandbox records. A sample gets one when it ends, if it ran in a "
            "sandbox of dash-sandboxes, and without --no-sandbox-cleanup."
        )


def _note(log: Log) -> str | None:
    if log.replaced_by:
        return f"{log.path} is left out, since {log.replaced_by} replaces it."
    if log.status in _UNFINISHED:
        return f"{log.path} {_UNFINISHED[log.status]}, so samples may be missing."
    return None


def _print_limits(usage: Usage) -> None:
    if not usage.limited_count:
        click.echo("No record shows that a limit was met.")
        return
    kinds = ", ".join(f"{limit} {count:,}" for limit, count in sorted(usage.by_limit.items()))
    click.echo(f"{_count(usage.limited_count, 'sample')} met a limit ({kinds}):")
    headings = ["TASK", "SAMPLE", "EPOCH", "LIMITS", "PEAK MEMORY", "SCORES"]
    _print_rows(headings, [_row(each, usage) for each in usage.limited], usage.limited_count)
    means = [
        [_title(run, usage), scorer, _mean(limited), _mean(others)]
        for (run, scorer), (limited, others) in sorted(usage.means.items())
        if limited.samples
    ]
    if means:
        click.echo("\nMean scores:")
        _print_rows(["TASK", "SCORER", "MET A LIMIT", "OTHERS"], means[: usage.rows], len(means))


def _title(run: Run | Limited, usage: Usage) -> str:
    """The task, and whatever tells its logs apart."""
    logs = [log for log in usage.logs if log.task == run.task]
    arguments = f"({run.task_args})" if any(log.task_args != run.task_args for log in logs) else ""
    model = f" on {run.model}" if any(log.model != run.model for log in logs) else ""
    return f"{run.task}{arguments}{model}"


def _row(sample: Limited, usage: Usage) -> list[str]:
    limits = (f"{'+'.join(met)} ({service})" for service, met in sample.limits.items())
    scores = [
        f"{scorer}={score if isinstance(score, str) else json.dumps(score)}"
        for scorer, score in sample.scores.items()
    ]
    notes = ["error"] * sample.failed + ["retried"] * bool(sample.retries)
    peak = sample.peak_memory_bytes
    return [
        *map(str, (_title(sample, usage), sample.id, sample.epoch)),
        ", ".join(limits),
        "-" if peak is None else size_text(peak),
        " ".join(scores or ["no score"]) + (f" ({', '.join(notes)})" if notes else ""),
    ]


def _mean(mean: Mean) -> str:
    return "-" if mean.value is None else f"{mean.value:.3f} ({_count(mean.samples, 'sample')})"


def _print_memory(usage: Usage) -> None:
    if usage.highest_peak is None:
        click.echo("Peak memory was not measured in any sample.")
        return
    bins = usage.histogram()
    counts = [count for *_, count in bins]
    highest = size_text(usage.highest_peak)
    click.echo(f"Peak memory of {_count(sum(counts), 'sample')} (the highest is {highest}):")
    rows = [
        # Rounded up, so that one sample among thousands still shows.
        [size_text(low), size_text(high), f"{n:,}", "#" * -(-n * _BAR_WIDTH // max(counts))]
        for low, high, n in bins
    ]
    print_table(["FROM", "BELOW", "SAMPLES", ""], rows)
    if unmeasured := usage.records["read"] - sum(counts):
        click.echo(f"It was not measured in {_count(unmeasured, 'sample')}.")


def _print_refused(usage: Usage) -> None:
    if refused := usage.refused():
        click.echo("Refused hosts:")
        rows = [
            [f"{each.samples:,}", f"{each.attempts:,}", str(each.port or "lookup"), each.host]
            for each in refused[: usage.rows]
        ]
        _print_rows(["SAMPLES", "ATTEMPTS", "PORT", "HOST"], rows, len(refused))
    elif usage.watched:
        click.echo("No host was refused.")
    if usage.untallied_attempts:
        click.echo(f"Further hosts had {_count(usage.untallied_attempts, 'attempt')} in all.")
    if usage.cut_short:
        click.echo(f"{_count(usage.cut_short, 'sample')} had more hosts than a record holds.")
    if unseen := usage.records["read"] - usage.watched:
        click.echo(f"The connections of {_count(unseen, 'sample')} could not be seen.")


def _print_rows(headings: list[str], rows: list[list[str]], total: int) -> None:
    print_table(headings, ([_short(cell) for cell in row] for row in rows))
    if total > len(rows):
        click.echo(_more(total - len(rows)))


def _short(cell: str) -> str:
    shown = printable(cell[: _LONGEST_CELL + 1])
    return shown if len(shown) <= _LONGEST_CELL else f"{shown[:_LONGEST_CELL]}..."


def _capped(lines: list[str], rows: int) -> list[str]:
    return lines if len(lines) <= rows else [*lines[:rows], _more(len(lines) - rows)]


def _more(count: int) -> str:
    return f"... and {count:,} more. Raise --rows to list them."
