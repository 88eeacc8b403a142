"""The `dash-sandboxes` command. Command NAME is `command` in NAME.py, imported when it is run."""

import importlib
from typing import Any

import click

from .._errors import SandboxError
from .._runtime.redact import printable_lines

# Summaries live here so that `--help` imports no command.
COMMANDS = {
    "doctor": "Check that this host can run sandboxes, and say how to fix it.",
    "check": "Check compose files and Dockerfiles without starting them.",
    "images": "List, pull, export, import and prune images.",
    "ps": "List sandboxes.",
    "shell": "Open a shell in a sandbox.",
    "clean": "Remove what ended runs left behind.",
    "usage": "Show the limits met, the memory used and the hosts refused in an eval log.",
    "bridge": "Serve a sandbox over the bridge protocol.",
    "mcp": "Serve the tool core to an MCP client, over stdin and stdout.",
    "report": "Evaluate the tool core, or verify a ledger.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def main(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().main(*args, **kwargs)
        except (SandboxError, OSError) as error:  # click itself ends quietly on a broken pipe
            click.echo(f"Error: {printable_lines(str(error))}", err=True)
            raise SystemExit(1) from error


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="dash-sandboxes", prog_name="dash-sandboxes")
def main() -> None:
    """Podman, Apptainer and Slurm sandboxes for Inspect AI and plain Python."""
