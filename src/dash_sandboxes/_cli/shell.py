"""`dash-sandboxes shell`"""

from __future__ import annotations

import signal
import subprocess
import sys
from typing import TYPE_CHECKING

import click

from .._errors import NotRunningError
from .ps import sandboxes

if TYPE_CHECKING:
    from .._engines.podman.inventory import Group, Resource


@click.command("shell")
@click.argument("name", required=False)
@click.option(
    "--new", metavar="CONFIG", help="Start one from an image, compose file or Dockerfile."
)
@click.option("--service", metavar="NAME", help="The service to enter, if not the default one.")
@click.option("--user", metavar="USER", help="Who to be, if not the service's user.")
def command(name: str | None, new: str | None, service: str | None, user: str | None) -> None:
    """Open a shell in the Podman sandbox NAME, or in the only one that is running.

    A sandbox started with --new is removed when the shell exits. The exit code is the shell's.
    """
    if new is None:
        raise SystemExit(_enter(name, service, user))
    if name is not None:
        raise click.UsageError("Give NAME or --new, not both.")
    from .._library import SyncSandbox

    with SyncSandbox(new) as box:
        code = _enter(box.id, service, user)
    raise SystemExit(code)


def _enter(name: str | None, service: str | None, user: str | None) -> int:
    from .._engines.podman import inventory
    from .._engines.podman.shell import shell_command

    groups = sandboxes()
    group = inventory.named(groups, name) if name else _only_one(groups)
    container = (name and not service and group.container(name)) or _service(group, service)
    if container.state != "running":
        raise NotRunningError(f"{container.name} is not running: it is {container.state}.")
    argv = shell_command(
        container.name,
        user=user,
        working_dir=container.labels.get("workdir"),
        terminal=bool(sys.stdin) and sys.stdin.isatty(),
    )
    # Ctrl-C is for the shell. A handler, unlike ignoring it, is not passed on.
    previous = signal.signal(signal.SIGINT, lambda *_: None)
    try:
        # If stdin was closed, descriptor 0 is by now something else of ours.
        stdin = None if sys.stdin else subprocess.DEVNULL
        code = subprocess.run(argv, stdin=stdin, check=False).returncode
    finally:
        signal.signal(signal.SIGINT, previous)
    return code if code >= 0 else 128 - code


def _only_one(groups: list[Group]) -> Group:
    running = [g for g in groups if any(each.state == "running" for each in g.of_kind("container"))]
    if not running:
        raise NotRunningError("No sandbox is running.", remedy="Start one with --new CONFIG.")
    if len(running) > 1:
        names = "\n".join(group.name for group in running)
        raise click.UsageError(f"Name one of the sandboxes that are running:\n{names}")
    return running[0]


def _service(group: Group, service: str | None) -> Resource:
    containers = group.of_kind("container")
    key, value = ("service", service) if service else ("default", "true")
    for container in containers:
        if container.labels.get(key) == value:
            return container
    known = ", ".join(sorted(each.labels.get("service", "") for each in containers))
    raise NotRunningError(
        f"{group.name} has no container for the service {service or 'default'!r}.",
        remedy=f"It has: {known}." if known else None,
    )
