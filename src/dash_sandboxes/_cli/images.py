"""`dash-sandboxes images`"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._engines import ENGINES
from .._errors import ImageError
from .._model.units import size_text
from .._runtime.redact import printable, printable_lines
from .output import counted, json_option, print_json, print_table

if TYPE_CHECKING:
    from .._core.pruning import Listed
    from .._loading.resolve import Resolved
    from .._model.project import Service

FORMAT_VERSION = 1

Command = Callable[..., None]


def _provider_option(help: str) -> Callable[[Command], Command]:
    return click.option("--provider", type=click.Choice(ENGINES), help=help)


def _target_options(function: Command) -> Command:
    task = click.option(
        "--task",
        "tasks",
        multiple=True,
        metavar="TASK",
        help="An Inspect task, as `inspect eval` takes it. Repeat it for several.",
    )
    arguments = click.option(
        "-T", "task_args", multiple=True, metavar="KEY=VALUE", help="An argument of the task."
    )
    return click.argument("targets", nargs=-1)(task(arguments(function)))


_for_provider = _provider_option("Whose images they are: by default the task's, or else Podman's.")
_of_provider = _provider_option("Look only at this provider's images.")


@click.group("images")
def command() -> None:
    """Manage images. A TARGET is an image, a Dockerfile, a compose file, or a folder with one."""


@command.command("list")
@_target_options
@_of_provider
@json_option
def list_images(provider: str | None, as_json: bool, **wanted: Sequence[str]) -> None:
    """List the images that dash-sandboxes has fetched, or those that the TARGETS need."""
    from .._core.pruning import our_images
    from .._images.budget import limit
    from .._runtime.loop import call_sync

    if any(wanted.values()):
        return _list_needed(_sandboxes(provider, **wanted), as_json)
    budget, found = limit(), call_sync(our_images([provider] if provider else []))
    used = _size_of([each for each in found if each.image.origin != "imported"])
    if as_json:
        rows = list(map(_describe, found))
        print_json(FORMAT_VERSION, images=rows, counted_bytes=used, budget_bytes=budget)
    elif found:
        print_table(("IMAGE", "STORE", "ORIGIN", "SIZE", "LAST USED"), map(_row, found))
        of_budget = "with no budget" if budget is None else f"of a budget of {size_text(budget)}"
        click.echo(f"Those that can be fetched again take {size_text(used)}, {of_budget}.")
    else:
        click.echo("dash-sandboxes has fetched no image.")


def _list_needed(sandboxes: Sequence[Resolved], as_json: bool) -> None:
    services = _services_by_image(sandboxes)
    rows = [{"name": each.title, "built": bool(each.build)} for each in services]
    if as_json:
        print_json(FORMAT_VERSION, images=rows)
    else:
        click.echo("\n".join(printable(each.title) for each in services))


@command.command("pull")
@_target_options
@_for_provider
@json_option
def pull(provider: str | None, as_json: bool, **wanted: Sequence[str]) -> None:
    """Pull, build and convert what the TARGETS need, as far as the budget and the disk allow."""
    from .._core.fetching import pull_all
    from .._images.budget import VARIABLE
    from .._runtime.loop import call_sync

    sandboxes = _sandboxes(provider, **wanted)
    if not call_sync(pull_all(sandboxes, _progress(as_json))):
        raise ImageError(
            "Not every image was fetched, as there is no room for the rest.",
            remedy=f"Raise {VARIABLE} or free the disk. Or run the task as it is: with a budget, "
            "it fetches the rest as the first are done with.",
        )
    names = [each.title for each in _services_by_image(sandboxes)]
    if as_json:
        print_json(FORMAT_VERSION, images=[{"name": name} for name in names])
    else:
        click.echo(f"Ready: {counted(len(names), 'image')}.")


@command.command("export")
@_target_options
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="The bundle to write.",
)
@_for_provider
@json_option
def export(output: Path, provider: str | None, as_json: bool, **wanted: Sequence[str]) -> None:
    """Write the images of the TARGETS to a bundle, for a machine that has no registry."""
    from .._core import bundling
    from .._runtime.loop import call_sync

    sandboxes = _sandboxes(provider, **wanted)
    digest = call_sync(bundling.export(sandboxes, output, _progress(as_json)))
    names, size = [each.title for each in _services_by_image(sandboxes)], output.stat().st_size
    if as_json:
        images = [{"name": name} for name in names]
        print_json(FORMAT_VERSION, file=str(output), digest=digest, bytes=size, images=images)
    else:
        wrote = (
            f"Wrote {counted(len(names), 'image')} to {printable(str(output))}, {size_text(size)}."
        )
        click.echo(f"{wrote}\nDigest: {digest}")


@command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_provider_option("Whose store to fill. By default it is Podman's, which every provider reads.")
@json_option
def import_bundle(file: Path, provider: str | None, as_json: bool) -> None:
    """Verify a bundle, and add its images. Tasks then need no registry and no build for them."""
    from .._core import bundling
    from .._model.configs import config_type_of
    from .._runtime.loop import call_sync

    config = config_type_of(provider or "podman")()
    images, digest = call_sync(bundling.take_in(file, config, _progress(as_json)))
    if as_json:
        print_json(FORMAT_VERSION, digest=digest, images=[{"name": each.title} for each in images])
    else:
        click.echo(f"Imported {counted(len(images), 'image')}.\nDigest: {digest}")


@command.command("prune")
@click.option("--dry-run", is_flag=True, help="Say what would be removed, and remove nothing.")
@click.option("--imported", is_flag=True, help="Also remove those that bundles brought.")
@_of_provider
@json_option
def prune(dry_run: bool, imported: bool, provider: str | None, as_json: bool) -> None:
    """Remove the images that dash-sandboxes has fetched and that nothing uses."""
    from .._core import pruning
    from .._runtime.loop import call_sync

    providers = [provider] if provider else []
    removed, left = call_sync(pruning.prune(providers, imported=imported, dry_run=dry_run))
    if as_json:
        gone, kept = list(map(_describe, removed)), list(map(_describe, left))
        print_json(FORMAT_VERSION, dry_run=dry_run, images=gone, left=kept)
    else:
        for each in removed:
            click.echo(f"{'Would remove' if dry_run else 'Removed'} {printable(_title(each))}")
        if not removed:
            click.echo("There is nothing to remove.")
    failed = []
    for each in left:
        if each.may_go(imported=imported):
            failed.append(_title(each))
        elif not as_json:
            why = "it is in use" if each.is_in_use else "it was imported; --imported removes it"
            click.echo(f"Left {printable(_title(each))}: {why}")
    if failed:
        raise ImageError(f"Could not remove {', '.join(failed)}.", remedy="Run this again.")


def _sandboxes(
    provider: str | None, targets: Sequence[str], tasks: Sequence[str], task_args: Sequence[str]
) -> list[Resolved]:
    from .._loading.resolve import resolve_images
    from .._model.configs import config_type_of

    if not (targets or tasks):
        raise click.UsageError("Name an image, a Dockerfile or a compose file, or give --task.")
    if task_args and not tasks:
        raise click.UsageError("-T needs --task.")
    if not all("=" in each for each in task_args):
        raise click.BadParameter("write it as KEY=VALUE.", param_hint="-T")
    found = [resolve_images(each, config_type_of(provider or "podman")) for each in targets]
    for task in tasks:
        from .._inspect.tasks import sandboxes_of_task

        with contextlib.redirect_stdout(sys.stderr):  # a task may print as it loads
            found += sandboxes_of_task(task, task_args, provider)
    return found


def _services_by_image(sandboxes: Sequence[Resolved]) -> list[Service]:
    from .._core.fetching import needs_of

    needs = (need for each in sandboxes for need in needs_of(each, "auto"))
    return list({s.image_key: s for need in needs for s in need.project.services.values()}.values())


def _progress(as_json: bool) -> Callable[[str], None]:
    return lambda line: click.echo(printable_lines(line), err=as_json)


def _size_of(found: Sequence[Listed]) -> int:
    from .._images.shelf import size_of

    stores = {each.stock.shelf.name for each in found}
    return sum(size_of([e.image for e in found if e.stock.shelf.name == s]) for s in stores)


def _title(listed: Listed) -> str:
    return next(iter(listed.image.names), listed.image.key[:12])


def _row(listed: Listed) -> Sequence[str]:
    used = "in use" if listed.is_in_use else f"{listed.last_used.astimezone():%Y-%m-%d %H:%M}"
    image = listed.image
    return _title(listed), listed.stock.shelf.name, image.origin, size_text(image.size), used


def _describe(listed: Listed) -> dict[str, Any]:
    return {
        "name": _title(listed),
        "id": listed.image.key,
        "store": listed.stock.shelf.name,
        "origin": listed.image.origin,
        "bytes": listed.image.size,
        "last_used": listed.last_used.isoformat(),
        "in_use": listed.is_in_use,
    }
