"""What the commands share: options, and printing."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from .._engines import ENGINES
from .._errors import ConfigError
from .._loading.file_names import CONFIG_FILES
from .._runtime.redact import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
provider_option = click.option(
    "--provider",
    type=click.Choice(ENGINES),
    default="podman",
    show_default=True,
    help="What starts the sandbox.",
)
providers_option = click.option(
    "--provider",
    "providers",
    type=click.Choice(ENGINES),
    multiple=True,
    help="Look only at this provider's sandboxes. Repeat it for several.",
)


def _as_metadata(_: click.Context, __: object, entries: Sequence[str]) -> dict[str, str] | None:
    if not all("=" in entry for entry in entries):
        raise click.BadParameter("write it as KEY=VALUE.", param_hint="--metadata")
    return dict(entry.split("=", 1) for entry in entries) or None


metadata_option = click.option(
    "--metadata",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_as_metadata,
    help="A sample's metadata, for SAMPLE_METADATA_* variables. Repeat it for each key.",
)


def no_config_in(folder: str | Path) -> ConfigError:
    return ConfigError(
        f"The folder {folder} has none of {', '.join(CONFIG_FILES)}.",
        remedy="Name the file, or the folder that holds it.",
    )


def counted(number: int, noun: str, *, grouped: bool = False) -> str:
    """As in "1 image" and "2 images". `grouped` puts commas between thousands."""
    return f"{number:{',' * grouped}} {noun}{'s' * (number != 1)}"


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
    console = Console(width=10_000)
    with console.capture() as drawn:
        console.print(table)
    for line in drawn.get().splitlines():
        click.echo(line.rstrip())  # or one long last cell would make every line wrap
