"""What the commands share for printing."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import click

from .._runtime.redact import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(version: int, **data: object) -> None:
    click.echo(json.dumps({"format_version": version, **data}, indent=2))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Names are there to be copied, so they are never cut or folded to fit the terminal.
    Console(width=10_000).print(table)
