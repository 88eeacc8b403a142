"""`dash-sandboxes clean`"""

from __future__ import annotations

import shutil
from typing import TYPE_CHECKING

import click

from .._errors import EngineError
from .._runtime.loop import call_sync
from .._runtime.redact import printable
from .output import json_option, print_json
from .ps import describe, sandboxes

if TYPE_CHECKING:
    from .._engines.podman.inventory import Group

FORMAT_VERSION = 1


@click.command("clean")
@click.argument("names", nargs=-1)
@click.option("--kept", is_flag=True, help="Also remove those kept by --no-sandbox-cleanup.")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@json_option
def command(names: tuple[str, ...], kept: bool, dry_run: bool, as_json: bool) -> None:
    """Remove the sandboxes, jobs and temporary files of runs that have ended.

    With NAMES, remove only those Podman sandboxes, even if they are kept or in use.
    """
    from .._core import reaping
    from .._engines.podman import inventory
    from .._runtime.reaper import tickets

    failures: list[str] = []
    # Someone who can use only Apptainer or Slurm can still have ledgers to sweep.
    try:
        groups = sandboxes() if names or shutil.which("podman") else []
    except EngineError as error:
        if names:
            raise
        groups, failures = [], [error.problem]
    if names:
        wanted = {inventory.named(groups, name).name for name in names}
        chosen = [group for group in groups if group.name in wanted]
    else:
        chosen = [group for group in groups if not group.in_use and (kept or not group.kept)]
    spared = [] if names else [group for group in groups if group not in chosen]
    ledgers = [] if names else tickets.abandoned()
    if not dry_run:
        failures += call_sync(reaping.sweep()) if ledgers else []
        ledgers = [folder for folder in ledgers if not folder.exists()]
        chosen = _remove(chosen, failures)
    runs = [folder.name for folder in ledgers]
    if as_json:
        described = [describe(group) for group in chosen]
        print_json(FORMAT_VERSION, dry_run=dry_run, sandboxes=described, runs=runs, errors=failures)
    else:
        if not (chosen or runs or failures):
            click.echo("There is nothing to remove.")
        _print("Would remove" if dry_run else "Removed", chosen, len(runs), spared)
    if failures:
        raise EngineError(
            "Not everything could be cleaned up:\n" + "\n".join(failures),
            remedy="Put that right and run this again. To give up on a .json file's item, "
            "delete the file.",
        )


def _remove(groups: list[Group], failures: list[str]) -> list[Group]:
    """Give those that are gone, and add to `failures` why the others are not."""
    from .._engines.podman import resources

    try:
        call_sync(resources.remove(resources.run_here, groups))
    except EngineError as error:
        failures.append(error.problem)
        left = {group.name for group in sandboxes()}
        return [group for group in groups if group.name not in left]
    return groups


def _print(verb: str, chosen: list[Group], runs: int, spared: list[Group]) -> None:
    for group in chosen:
        click.echo(f"{verb} {printable(group.name)}")
    if runs:
        click.echo(f"{verb} what {runs} ended run{'s' * (runs > 1)} had listed for cleanup")
    for group in spared:
        if not group.in_use:
            click.echo(f"Left {printable(group.name)}: it was kept; --kept removes it")
        elif group.owner == "unknown":
            click.echo(
                f"Left {printable(group.name)}: its owner ran on another host or in another "
                "container; name it to remove it"
            )
