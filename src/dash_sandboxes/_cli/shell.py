"""`dash-sandboxes shell`"""

import sys
from collections.abc import Sequence

import click

from .._errors import NotRunningError
from .._model.inventory import ListedSandbox, Resource
from .._runtime.redact import printable_lines
from .output import providers_option


@click.command("shell")
@click.argument("name", required=False)
@click.option(
    "--new", metavar="CONFIG", help="Start one from an image, compose file or Dockerfile."
)
@click.option("--service", metavar="NAME", help="The service to enter, if not the default one.")
@click.option("--user", metavar="USER", help="Who to be, if not the service's user.")
@providers_option
def command(
    name: str | None,
    new: str | None,
    service: str | None,
    user: str | None,
    providers: tuple[str, ...],
) -> None:
    """Open a shell in the sandbox NAME, or in the only one that is running.

    A sandbox started with --new is removed when the shell exits. The exit code is the shell's.
    """
    if new is None:
        raise SystemExit(_enter(providers, name, service, user))
    if name is not None:
        raise click.UsageError("Give NAME or --new, not both.")
    if len(providers) > 1:
        raise click.UsageError("--new takes one --provider.")
    from .._library import SyncSandbox
    from .._loading.resolve import resolve
    from .._model.configs import config_type_of

    resolved = resolve(new, config_type_of(providers[0])) if providers else resolve(new)
    with SyncSandbox(resolved) as box:
        code = _enter([resolved.config.provider], box.id, service, user)
    raise SystemExit(code)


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
    sandbox = listing.named(name) if name else _only_one(running)
    for error in listing.errors:
        click.echo(f"Warning: {printable_lines(error.problem)}", err=True)
    container = (name and not service and sandbox.container(name)) or _service(sandbox, service)
    if container.state != "running":
        raise NotRunningError(f"{container.name} is not running: it is {container.state}.")
    terminal = bool(sys.stdin) and sys.stdin.isatty()
    inventory = cleanup.inventory_of(sandbox.provider)
    return run_in_foreground(inventory.shell(sandbox, container, user, terminal=terminal))


def _is_running(sandbox: ListedSandbox) -> bool:
    return any(each.state == "running" for each in sandbox.of_kind("container"))


def _only_one(running: list[ListedSandbox]) -> ListedSandbox:
    if not running:
        raise NotRunningError("No sandbox is running.", remedy="Start one with --new CONFIG.")
    if len(running) > 1:
        names = "\n".join(each.name for each in running)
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
