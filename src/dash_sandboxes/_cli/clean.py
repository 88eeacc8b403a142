"""`dash-sandboxes clean`"""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from .._errors import EngineError
from .._runtime.redact import printable
from .output import counted, json_option, print_json, providers_option
from .ps import describe

if TYPE_CHECKING:
    from .._core.cleanup import Outcome

FORMAT_VERSION = 1


@click.command("clean")
@click.argument("names", nargs=-1)
@click.option("--kept", is_flag=True, help="Also remove those kept by --no-sandbox-cleanup.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@providers_option
@json_option
def command(
    names: tuple[str, ...], kept: bool, dry_run: bool, providers: tuple[str, ...], as_json: bool
) -> None:
    """Remove the sandboxes, jobs and temporary files of runs that have ended.

    With NAMES, remove only those sandboxes, even if they are kept or in use. A name must be whole,
    and if one is unknown, nothing is removed. With NAMES or --provider, dead runs' processes and
    temporary files are left. Images and named snapshots always stay.

    One failure does not stop the rest, and the exit status is then 1.
    """
    from .._core import cleanup
    from .._runtime.loop import call_sync

    done = call_sync(cleanup.clean(names, providers, kept=kept, dry_run=dry_run))
    if as_json:
        gone = [describe(each) for each in done.removed]
        print_json(
            FORMAT_VERSION, dry_run=dry_run, sandboxes=gone, runs=done.runs, errors=done.errors
        )
    else:
        _print("Would remove" if dry_run else "Removed", done)
    if done.errors:
        raise EngineError(
            "Not everything could be cleaned up:\n" + "\n".join(done.errors),
            remedy="Put that right and run this again. To give up on a .json file's item, "
            "delete the file.",
        )


def _print(verb: str, done: Outcome) -> None:
    from .._core.cleanup import is_in_use, owner_of

    if not (done.removed or done.runs or done.errors):
        click.echo("There is nothing to remove.")
    for sandbox in done.removed:
        click.echo(f"{verb} {printable(sandbox.name)}")
    if done.runs:
        click.echo(f"{verb} what {counted(len(done.runs), 'ended run')} had listed for cleanup")
    for sandbox in done.spared:
        if not is_in_use(sandbox):
            click.echo(f"Left {printable(sandbox.name)}: it was kept; --kept removes it")
        elif owner_of(sandbox) == "unknown":
            click.echo(
                f"Left {printable(sandbox.name)}: its owner ran on another host or in another "
                "container; name it to remove it"
            )
