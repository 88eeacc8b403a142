"""`dash-sandboxes report`: evaluate the tool core, or verify a ledger."""

import dataclasses
import json
from pathlib import Path

import click

from .._errors import ConfigError
from .._runtime.redact import printable
from .output import json_option, print_json

_SUMMARY_VERSION = 1


@click.command("report")
@click.argument("out_dir", required=False, type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--image",
    help="An image or Containerfile to run the tools in. By default DASH_SANDBOXES_IMAGE, "
    "or else a small image with Lua that is built for you.",
)
@click.option(
    "--ledger",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Verify and summarise this ledger instead.",
)
@click.option("--head", metavar="SHA256", help="The hash that the ledger's last line must have.")
@json_option
def command(
    out_dir: Path | None, image: str | None, ledger: Path | None, head: str | None, as_json: bool
) -> None:
    """Try every tool of the tool core, and write a report to OUT_DIR.

    With --ledger, verify and summarise a ledger, and write the summary to OUT_DIR if that is
    given. The exit status is 1 if a check fails or the ledger's chain is broken.
    """
    if ledger:
        if image is not None:
            raise click.UsageError("--image has no use with --ledger, which runs nothing.")
        passed = _summarise(ledger, head, out_dir, as_json)
    elif head is not None:
        raise click.UsageError("--head needs --ledger.")
    elif out_dir:
        passed = _evaluate(out_dir, image, as_json)
    else:
        raise click.UsageError("Give OUT_DIR for a report, or --ledger FILE to verify a ledger.")
    if not passed:
        raise SystemExit(1)


def _say(text: str) -> None:
    click.echo(printable(text, keep="\n"))


def _evaluate(out_dir: Path, image: str | None, as_json: bool) -> bool:
    from ..tools import build_sandbox_tool_core_eval

    report = build_sandbox_tool_core_eval(out_dir, config=image)
    ready = bool(report["claim_gate"]["sandbox_tool_core_ready"])
    if as_json:
        click.echo(json.dumps(report, indent=2))
        return ready
    for name, passed in report["checks"].items():
        _say(f"{'pass' if passed else 'FAIL'}  {name}")
    # The last three calls are meant to be refused, and a host's failure explains those after it.
    failures = [call for call in report["calls"][:-3] if not call["ok"]]
    causes = [call for call in failures if call["error"] == "host_failure"] or failures
    for message in dict.fromkeys(call["message"] for call in causes):
        _say(f"\n{message}")
    _say(f"\nThe tool core is {'ready' if ready else 'NOT ready'}: {report['markdown_path']}")
    return ready


def _summarise(ledger: Path, head: str | None, out_dir: Path | None, as_json: bool) -> bool:
    from ..tools import verify_ledger
    from ..tools._report import save
    from ..tools._report.markdown import render_summary

    try:
        summary = verify_ledger(ledger, head=head)
    except ConfigError as error:  # not status 1, which says that the chain is broken
        raise click.BadParameter(str(error), param_hint="--head") from None
    fields = dataclasses.asdict(summary)
    if out_dir:
        versioned = {"format_version": _SUMMARY_VERSION, **fields}
        save(out_dir / "ledger_summary.json", json.dumps(versioned, indent=2))
        save(out_dir / "ledger_summary.md", render_summary(summary))
    if as_json:
        print_json(_SUMMARY_VERSION, **fields)
    else:
        _say(render_summary(summary))
    return summary.intact
