"""`dash-sandboxes doctor`"""

import contextlib
import dataclasses
import textwrap
from collections.abc import Callable

import click

from .._engines import ENGINES, engine_module
from .._errors import SandboxError
from .._model.checks import Check, not_made
from .._runtime.redact import printable
from .output import json_option, print_json

FORMAT_VERSION = 1

_COLOURS = {"ok": "green", "warn": "yellow", "fail": "red", "skip": "cyan"}
_NAME_WIDTH = 16


@click.command("doctor")
@click.option(
    "--provider",
    type=click.Choice([*ENGINES, "bridge"]),
    default="podman",
    show_default=True,
    help="What to check.",
)
@click.option(
    "--image",
    metavar="IMAGE",
    help="The image for Podman's trial sandboxes, pulled if need be. By default, a local one.",
)
@json_option
def command(provider: str, image: str | None, as_json: bool) -> None:
    """Check that this host can run sandboxes, and say how to fix what cannot work.

    Exits with 1 if a check fails. A warning means that only some tasks will not work, and a skip
    says why a check could not be made.

    Podman's trial sandboxes take DASH_SANDBOXES_IMAGE, or a python, busybox or alpine image that
    Podman has. Their traffic needs python3 or busybox in the image, and never leaves the host.
    """
    import asyncio

    if image is not None and provider != "podman":
        raise click.UsageError("--image is for the podman provider.")
    checks: list[Check] = []

    def report(check: Check) -> None:
        checks.append(check)
        if not as_json:
            _print(check)

    untried = asyncio.run(_examine(provider, image, report))
    checks += untried
    if not as_json:
        for check in untried:  # all have one fix, which would bury the failure
            _print(check if check is untried[-1] else dataclasses.replace(check, fix=None))
    passed = not any(check.status == "fail" for check in checks)
    if as_json:
        described = [dataclasses.asdict(check) for check in checks]
        print_json(FORMAT_VERSION, provider=provider, ok=passed, checks=described)
    raise SystemExit(0 if passed else 1)


async def _examine(
    provider: str, image: str | None, report: Callable[[Check], None]
) -> list[Check]:
    """Report each check as it is made, and give those that were not."""
    from .._runtime.loop import call

    if provider == "bridge":
        from ..bridge._client import checks as module
    else:
        module = engine_module(provider, "checks")
    names, made = list(getattr(module, "NAMES", ())), list[Check]()

    def record(check: Check) -> None:
        made.append(check)
        report(check)

    try:
        found = await call(module.run_checks())
    except SandboxError as error:  # one that no single check owns, such as an unwritable cache
        found = [Check.failed("host", error, "Put that right, then run this again.")]
    for check in found:
        record(check)
    if provider == "podman":
        from .trials import NAMES

        names += NAMES
        if made[0].status != "fail":
            await _try_podman(image, record)
    return not_made(names, made)


async def _try_podman(image: str | None, report: Callable[[Check], None]) -> None:
    from .._runtime.loop import call
    from .trials import choose_image, run_trials

    podman = engine_module("podman", "checks")
    try:
        image = image or choose_image(await call(podman.local_images()))
        trials = run_trials(image, limits=await call(podman.enforces_memory_limit()))
        async with contextlib.aclosing(trials):
            async for check in trials:
                report(check)
    except SandboxError as error:
        report(Check.failed("sandbox", error))
    except OSError as error:
        fix = "Check that the store has free space, or try another image with --image."
        report(Check("sandbox", "fail", f"A file call failed: {error}", fix))


def _print(check: Check) -> None:
    status = click.style(f"{check.status:5}", fg=_COLOURS[check.status])
    text = check.detail + (f"\nFix: {check.fix}" if check.fix else "")
    text = textwrap.indent(printable(text, keep="\n"), " " * (_NAME_WIDTH + 7)).lstrip()
    click.echo(f"{status} {printable(check.name):{_NAME_WIDTH}} {text}")
