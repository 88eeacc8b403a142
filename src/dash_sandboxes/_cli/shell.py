"""`dash-sandboxes shell`"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._errors import NotRunningError, StartupError
from .._loading.file_names import config_in
from .._model.inventory import ListedSandbox, Resource
from .._runtime.redact import printable, printable_lines
from .output import metadata_option, no_config_in, providers_option

if TYPE_CHECKING:
    from .._core.debugging import KeptIfFailed
    from .._loading.resolve import Resolved


@click.command("shell")
@click.argument("name", required=False)
@click.option(
    "--new", metavar="CONFIG", help="Start one from an image, compose file, Dockerfile or folder."
)
@metadata_option
@click.option("--keep-failed", is_flag=True, help="If --new fails to start, keep what is there.")
@click.option("--service", metavar="NAME", help="The service to enter, if not the default one.")
@click.option("--user", metavar="USER", help="Who to be, if not the service's user.")
@providers_option
def command(
    name: str | None,
    new: str | None,
    metadata: dict[str, str] | None,
    keep_failed: bool,
    service: str | None,
    user: str | None,
    providers: tuple[str, ...],
) -> None:
    """Open a shell in the sandbox NAME, or in the only one that is running.

    NAME may also be a container's name or id, a Slurm job's id, a sample's id, or the start of a
    name. The shell is bash, or else sh, and reads a script from stdin if that is not a terminal.
    The exit code is the shell's.

    A sandbox started with --new is removed when the shell exits. Write a folder as ./task or
    task/, since task alone is an image's name.
    """
    if name == "":
        raise click.UsageError("NAME is empty. Leave it out to enter the only running sandbox.")
    if new is None:
        if metadata or keep_failed:
            raise click.UsageError(f"{'--metadata' if metadata else '--keep-failed'} needs --new.")
        raise SystemExit(_enter(providers, name, service, user))
    if name is not None:
        raise click.UsageError("Give NAME or --new, not both.")
    if len(providers) > 1:
        raise click.UsageError("--new takes one --provider.")
    from .._core.debugging import KeptIfFailed
    from .._core.deployed import DeployedSandbox
    from .._library import Sandbox, SyncSandbox

    resolved = _resolve(new, providers[0] if providers else "podman", metadata)
    running = (KeptIfFailed if keep_failed else DeployedSandbox)(resolved)
    try:
        with SyncSandbox._over(Sandbox._over(running, running.default)) as box:
            code = _enter([resolved.config.provider], box.id, service, user)
    except StartupError as error:
        if isinstance(running, KeptIfFailed):
            advice = _what_is_kept(running)
        else:
            advice = "To look inside it, add --keep-failed."
        raise StartupError(f"{error}\n\n{advice}") from error
    raise SystemExit(code)


def _resolve(new: str, provider: str, metadata: dict[str, str] | None) -> Resolved:
    from .._loading.resolve import resolve
    from .._model.configs import config_type_of

    config_type, folder = config_type_of(provider), Path(new)
    # Apptainer runs a folder that holds a root file system, which may well have a Dockerfile.
    is_image = config_type.takes_image_paths and os.path.lexists(folder / "bin/sh")
    is_path = config_type.takes_image_paths or new.startswith((".", "/")) or new.endswith("/")
    if new and folder.is_dir() and not is_image:
        found = config_in(folder)
        if found and is_path:
            click.echo(printable(f"Starting {found}"), err=True)
            return resolve(found, config_type, metadata)
        if found:
            click.echo(
                printable(f"Taking {new} as an image. For the folder, write {new}/"), err=True
            )
        elif is_path and not config_type.takes_image_paths:
            raise no_config_in(new)
    return resolve(new, config_type, metadata)


def _what_is_kept(failed: KeptIfFailed) -> str:
    from .._core import cleanup
    from .._runtime.loop import call_sync

    name, listing = failed.identity.name, call_sync(cleanup.find([failed.config.provider]))
    kept = next((each for each in listing.sandboxes if each.name == name and each.kept), None)
    if kept is None:
        return "\n".join(map(str, listing.errors)) or "Nothing was made that could be kept."
    lines = [f"Kept {name}."]
    for each in kept.of_kind("container"):
        service = each.labels.get("service", "")
        if service in failed.survivors:
            lines.append(f"Enter {service!r}: dash-sandboxes shell {each.name}")
        else:
            lines.append(
                f"{service!r} is not running. To enter it, start it again with "
                "`entrypoint: [sleep, infinity]` and no `command`."
            )
    return "\n".join([*lines, f"Remove it: dash-sandboxes clean {name}"])


def _enter(
    providers: Sequence[str], name: str | None, service: str | None, user: str | None
) -> int:
    from .._core import cleanup
    from .._runtime.loop import call_sync
    from .._runtime.spawning import run_in_foreground

    listing = call_sync(cleanup.find(providers))
    running = [each for each in listing.sandboxes if _is_running(each)]
    if not (name or running):
        listing.raise_errors()
    sandbox = _meant(name, listing.meant_by(name)) if name else _only_one(running)
    for error in listing.errors:
        click.echo(f"Warning: {printable_lines(error.problem)}", err=True)
    container = (name and not service and sandbox.container(name)) or _service(sandbox, service)
    if container.state != "running":
        raise NotRunningError(f"{container.name} is not running: it is {container.state}.")
    terminal = bool(sys.stdin) and sys.stdin.isatty()
    inventory = cleanup.inventory_of(sandbox.provider)
    return run_in_foreground(inventory.shell(sandbox, container, user, terminal=terminal))


def _meant(word: str, candidates: list[ListedSandbox]) -> ListedSandbox:
    if len(candidates) > 1:
        lines = "\n".join(map(_with_its_sample, candidates))
        raise click.UsageError(f"{word!r} fits {len(candidates)} sandboxes. Name one:\n{lines}")
    (sandbox,) = candidates
    if word != sandbox.name and not sandbox.container(word):
        click.echo(f"Entering {_with_its_sample(sandbox)}", err=True)
    return sandbox


def _with_its_sample(sandbox: ListedSandbox) -> str:
    facts = [
        f"{key} {sandbox.label(key)}" for key in ("task", "sample", "epoch") if sandbox.label(key)
    ]
    facts += [] if _is_running(sandbox) else ["not running"]
    return printable(f"{sandbox.name}  ({', '.join(facts)})" if facts else sandbox.name)


def _is_running(sandbox: ListedSandbox) -> bool:
    return any(each.state == "running" for each in sandbox.of_kind("container"))


def _only_one(running: list[ListedSandbox]) -> ListedSandbox:
    if not running:
        raise NotRunningError("No sandbox is running.", remedy="Start one with --new CONFIG.")
    if len(running) > 1:
        names = "\n".join(map(_with_its_sample, running))
        raise click.UsageError(f"Name one of the sandboxes that are running:\n{names}")
    return running[0]


def _service(sandbox: ListedSandbox, service: str | None) -> Resource:
    containers = sandbox.of_kind("container")
    key, value = ("service", service) if service else ("default", "true")
    for container in containers:
        if container.labels.get(key) == value:
            return container
    known = ", ".join(sorted(each.labels.get("service", "") for each in containers))
    raise NotRunningError(
        f"{sandbox.name} has no container for the service {service or 'default'!r}.",
        remedy=f"It has: {known}." if known else None,
    )
