"""`dash-sandboxes ps`"""

from datetime import UTC, datetime

import click

from .._model.inventory import ListedSandbox
from .output import json_option, print_json, print_table, providers_option

FORMAT_VERSION = 1
# Scripts read the output that there was when only this provider was listed, so it goes unnamed.
_UNNAMED = "podman"


@click.command("ps")
@providers_option
@json_option
def command(providers: tuple[str, ...], as_json: bool) -> None:
    """List sandboxes, with their task, sample and age, and whether their owner lives.

    Without --provider, it asks Podman, and each other provider that seems to have sandboxes here.
    Slurm lists yours on the whole cluster. If a provider does not answer, the others are still
    listed, and the exit status is 1.
    """
    from .._core import cleanup
    from .._runtime.loop import call_sync

    listing = call_sync(cleanup.find(providers))
    if not listing.sandboxes:
        listing.raise_errors()
    if as_json:
        print_json(FORMAT_VERSION, sandboxes=[describe(each) for each in listing.sandboxes])
    elif listing.sandboxes:
        headings = ["NAME", "TASK", "SAMPLE", "EPOCH", "RUNNING", "AGE", "OWNER"]
        if any(each.provider != _UNNAMED for each in listing.sandboxes):
            headings.append("PROVIDER")
        print_table(headings, (_row(each)[: len(headings)] for each in listing.sandboxes))
    else:
        click.echo("There are no sandboxes.")
    listing.raise_errors()


def describe(sandbox: ListedSandbox) -> dict[str, object]:
    from .._core.cleanup import owner_of
    from .._runtime.reaper.owner import pid_of

    return {
        "name": sandbox.name,
        **({} if sandbox.provider == _UNNAMED else {"provider": sandbox.provider}),
        **{key: sandbox.label(key) for key in ("task", "sample", "epoch")},
        "created": sandbox.created.astimezone(UTC).isoformat(timespec="seconds"),
        "owner": owner_of(sandbox),
        "owner_pid": pid_of(sandbox.label("run")),
        "kept": sandbox.kept,
        "containers": [
            {"name": each.name, "service": each.labels.get("service", ""), "state": each.state}
            for each in sandbox.of_kind("container")
        ],
        "networks": sandbox.names("network"),
        "volumes": sandbox.names("volume"),
    }


def _row(sandbox: ListedSandbox) -> list[str]:
    facts, states = describe(sandbox), [each.state for each in sandbox.of_kind("container")]
    pid = f" (pid {facts['owner_pid']})" if facts["owner"] == "alive" else ""
    return [
        sandbox.name,
        *(sandbox.label(key) or "-" for key in ("task", "sample", "epoch")),
        f"{states.count('running')}/{len(states)}",
        age((datetime.now(UTC) - sandbox.created).total_seconds()),
        f"{facts['owner']}{pid}{', kept' if sandbox.kept else ''}",
        sandbox.provider,
    ]


def age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
