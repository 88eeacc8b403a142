"""`dash-sandboxes mcp`: serve the tool core over stdio."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._errors import ConfigError, EngineError, UnsupportedError
from .._runtime.redact import printable
from ..adapters._extras import how_to_install
from .output import provider_option

if TYPE_CHECKING:
    from ..tools import SandboxToolPolicy


@click.command("mcp")
@click.argument("root", type=click.Path(file_okay=False))
@click.option("--config", metavar="CONFIG", help="An image, a compose file or a Dockerfile.")
@provider_option
@click.option(
    "--policy",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A JSON file with fields of SandboxToolPolicy.",
)
@click.option(
    "--ledger",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Record calls here.  [default: ROOT.ledger.jsonl]",
)
def command(
    root: str, config: str | None, provider: str, policy: Path | None, ledger: Path | None
) -> None:
    """Serve the tool core to an MCP client, over stdin and stdout.

    ROOT is the workspace: a folder, made if missing. The containers are removed when the client
    closes the stream or sends a signal. The workspace and the ledger stay.
    """
    import anyio

    from .._loading.resolve import as_config
    from .._model.configs import config_type_of
    from ..tools import SandboxToolCore

    try:
        from ..tools._mcp import serve
    except ImportError as error:  # also where an older `mcp` is installed
        raise UnsupportedError(
            f"This command needs the 'mcp' extra ({error}).", remedy=how_to_install("mcp")
        ) from error
    if not (sys.stdin and sys.stdout):
        raise click.UsageError("The protocol needs stdin and stdout, and one of them is closed.")
    limits = _policy(policy) if policy else None
    source = as_config(config, config_type_of(provider))
    with SandboxToolCore(root, limits, config=source, ledger_path=ledger) as core:
        click.echo(printable(f"Serving {core.root}. Ledger: {core.ledger_path}"), err=True)
        try:
            anyio.run(serve, core)
        except* ConnectionError:  # the client has gone
            pass
        except* OSError as errors:
            raise EngineError(f"Cannot talk to the client: {errors.exceptions[0]}") from errors


def _policy(file: Path) -> SandboxToolPolicy:
    from pydantic import ValidationError

    from ..tools import SandboxToolPolicy

    try:
        return SandboxToolPolicy.model_validate_json(file.read_text("utf-8-sig", "replace"))
    except ValidationError as error:
        fault = error.errors()[0]
        raise ConfigError(
            f"{fault['msg']}.",
            remedy=f"Write a JSON object with any of: {', '.join(SandboxToolPolicy.model_fields)}.",
            file=str(file),
            key=".".join(map(str, fault["loc"])),
        ) from None
