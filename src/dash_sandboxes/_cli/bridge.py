"""`dash-sandboxes bridge`: start a sandbox and serve it until told to stop."""

import signal
import time
from pathlib import Path

import click

from .._runtime.redact import printable
from .output import json_option, print_json, provider_option

FORMAT_VERSION = 1


@click.command("bridge")
@click.argument("config", required=False)
@click.option("--user-id", required=True, help="Publish the binding as USER_ID.json.")
@click.option(
    "--binding-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to publish it.  [default: $STELLA_EVAL_BRIDGE_DIR]",
)
@provider_option
@click.option("--service", help="Serve this compose service, not the default one.")
@click.option(
    "--ledger",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Record calls here.  [default: USER_ID.ledger.jsonl beside the binding]",
)
@click.option(
    "--budget",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Time out commands this long after the start. Each still gets at least 1 s.",
)
@json_option
def command(
    config: str | None,
    user_id: str,
    binding_dir: Path | None,
    provider: str,
    service: str | None,
    ledger: Path | None,
    budget: float | None,
    as_json: bool,
) -> None:
    """Serve a sandbox over Stella's bridge protocol, until Ctrl-C or SIGTERM removes it.

    CONFIG is an image, a compose file or a Dockerfile.
    """
    from .._library import SyncSandbox
    from .._loading.resolve import resolve
    from .._model.configs import config_type_of
    from ..bridge import BridgeServer
    from ..bridge._protocol.binding import binding_path
    from ..bridge._server.serving import check_vacant

    check_vacant(binding_path(binding_dir, user_id))  # before a build that may take minutes
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # nohup
            signal.signal(number, signal.default_int_handler)
    with SyncSandbox(resolve(config, config_type_of(provider))) as box:
        served = box.service(service) if service else box
        with BridgeServer(
            served, binding_dir=binding_dir, user_id=user_id, ledger=ledger, budget=budget
        ) as server:
            try:
                _announce(box.id, server.binding_path, server.ledger_path, as_json)
                while True:
                    time.sleep(3600)
            except KeyboardInterrupt:
                pass


def _announce(sandbox: str, binding: Path, ledger: Path, as_json: bool) -> None:
    if as_json:
        print_json(FORMAT_VERSION, sandbox=sandbox, binding=str(binding), ledger=str(ledger))
    else:
        text = f"Serving {sandbox}. Ctrl-C removes it.\nBinding: {binding}\nLedger:  {ledger}"
        click.echo(printable(text, keep="\n"))
