"""What the providers tell the person at the terminal. Names and engine output stay plain text."""

from __future__ import annotations

from collections.abc import Sequence

from rich import box, get_console
from rich.table import Column, Table
from rich.text import Text

from .._core.sandbox import RunningProject
from .._runtime.logs import logger
from .._runtime.redact import printable_lines


def _plain(text: str) -> Text:
    return Text(printable_lines(text))


def _say(text: str) -> None:
    get_console().print(_plain(text), soft_wrap=True)


def print_progress(line: str) -> None:
    _say(line)


def log_progress(line: str) -> None:
    """For a sample, whose output would break Inspect's display."""
    logger.info("%s", line)


def print_kept(provider: str, projects: Sequence[RunningProject]) -> None:
    # Folded rather than cut short in a narrow terminal, so that no name is lost.
    columns = (Column(name, overflow="fold") for name in ("Sample ID", "Epoch", "Container(s)"))
    table = Table(*columns, box=box.SQUARE_DOUBLE_HEAD, show_lines=True)
    for project in projects:
        containers = "\n".join(each.container.name for each in project.services.values())
        table.add_row(*map(_plain, (project.identity.sample, project.identity.epoch, containers)))
    command = f"inspect sandbox cleanup {provider}"
    _say(f"\n{provider.capitalize()} sandbox environments (not yet cleaned up):")
    get_console().print(table)
    _say(f"\nClean up all of them: {command}\nClean up one:")
    _say("".join(f"  {command} {project.identity.name}\n" for project in projects))


def print_removed(provider: str, names: Sequence[str]) -> None:
    _say("\n".join(f"Removed {name}" for name in names) or f"No {provider} sandboxes to remove.")
