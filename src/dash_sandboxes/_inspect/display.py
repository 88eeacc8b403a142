"""What the providers tell the person at the terminal. Names and engine output stay plain text."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING

from inspect_ai.util import display_counter
from rich import box, get_console
from rich.markup import escape
from rich.table import Column, Table
from rich.text import Text

from .._runtime.redact import printable, printable_lines

if TYPE_CHECKING:
    from .._core.sandbox import RunningSandbox


def _plain(text: str) -> Text:
    return Text(printable_lines(text))


def say(shown: str | Table) -> None:
    # Rich exits when the reader has gone, as after `| head`, and the run must go on or clean up.
    with contextlib.suppress(SystemExit, OSError):
        is_text = isinstance(shown, str)
        get_console().print(_plain(shown) if isinstance(shown, str) else shown, soft_wrap=is_text)


def count_images(count: str) -> None:
    """In the footer of the displays that have one."""
    with contextlib.suppress(Exception):  # the display may be starting or ending
        display_counter("images", escape(printable(count)))


def print_kept(engine: str, provider: str, sandboxes: Sequence[RunningSandbox]) -> None:
    # Folded rather than cut short in a narrow terminal, so that no name is lost.
    columns = (Column(name, overflow="fold") for name in ("Sample ID", "Epoch", "Container(s)"))
    table = Table(*columns, box=box.SQUARE_DOUBLE_HEAD, show_lines=True)
    for each in sandboxes:
        names = "\n".join(s.container.name for s in each.services.values() if s.container)
        table.add_row(*map(_plain, (each.identity.sample, each.identity.epoch, names)))
    command = f"inspect sandbox cleanup {provider}"
    say(f"\n{engine.capitalize()} sandbox environments (not yet cleaned up):")
    say(table)
    # Below the table, where a command is not folded and so can be copied.
    say("\nOpen a shell in one:")
    say("\n".join(f"  dash-sandboxes shell {each.identity.name}" for each in sandboxes))
    say(f"\nClean up all of them: {command}\nClean up one:")
    say("".join(f"  {command} {each.identity.name}\n" for each in sandboxes))
