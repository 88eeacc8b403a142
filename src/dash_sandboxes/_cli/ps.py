"""`dash-sandboxes ps`"""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from .._runtime.loop import call_sync
from .output import json_option, print_json, print_table

if TYPE_CHECKING:
    from .._engines.podman.inventory import Group

FORMAT_VERSION = 1


@click.command("ps")
@json_option
def command(as_json: bool) -> None:
    """List Podman sandboxes, with their task, sample and age, and whether their owner lives."""
    groups = sandboxes()
    if as_json:
        print_json(FORMAT_VERSION, sandboxes=[describe(group) for group in groups])
    elif groups:
        headings = ("NAME", "TASK", "SAMPLE", "EPOCH", "RUNNING", "AGE", "OWNER")
        print_table(headings, map(_row, groups))
    else:
        click.echo("There are no sandboxes.")


def sandboxes() -> list[Group]:
    from .._engines.podman import inventory, resources

    return call_sync(inventory.find(resources.run_here))


def describe(group: Group) -> dict[str, object]:
    from .._runtime.reaper.owner import pid_of

    return {
        "name": group.name,
        "task": group.label("task"),
        "sample": group.label("sample"),
        "epoch": group.label("epoch"),
        "created": group.created.astimezone(UTC).isoformat(timespec="seconds"),
        "owner": group.owner,
        "owner_pid": pid_of(group.label("run")),
        "kept": group.kept,
        "containers": [
            {"name": each.name, "service": each.labels.get("service", ""), "state": each.state}
            for each in group.of_kind("container")
        ],
        "networks": group.names("network"),
        "volumes": group.names("volume"),
    }


def _row(group: Group) -> list[str]:
    from .._runtime.reaper.owner import pid_of

    states = [each.state for each in group.of_kind("container")]
    owner: str = group.owner
    if owner == "alive":
        owner += f" (pid {pid_of(group.label('run'))})"
    return [
        group.name,
        *(group.label(key) or "-" for key in ("task", "sample", "epoch")),
        f"{states.count('running')}/{len(states)}",
        age((datetime.now(UTC) - group.created).total_seconds()),
        f"{owner}, kept" if group.kept else owner,
    ]


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
